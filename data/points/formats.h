// A reader for each format of point cloud. Each checks a header's claims against the file's length
// before it allocates anything for them, and names the file in its errors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "data/points/point_cloud.h"

namespace shardline {

// The vertices, from ascii or either binary order. Other elements are only checked to be whole.
absl::StatusOr<PointCloud> ReadPly(const std::filesystem::path& path);

// Ascii, binary or binary_compressed. Fields with a COUNT above 1 are passed over.
absl::StatusOr<PointCloud> ReadPcd(const std::filesystem::path& path);

// Bare float32 rows: KITTI's x, y, z and intensity, or nuScenes', which add the laser's ring.
absl::StatusOr<PointCloud> ReadLidarBin(const std::filesystem::path& path);
// SemanticKITTI's raw class ids, without the instance numbers.
absl::StatusOr<std::vector<int32_t>> ReadKittiLabels(const std::filesystem::path& path);

// A matrix whose first columns are x, y and z.
absl::StatusOr<PointCloud> ReadNpyCloud(const std::filesystem::path& path);
// Such a matrix under one of the usual names or alone, perhaps with colours and labels.
absl::StatusOr<PointCloud> ReadNpzCloud(const std::filesystem::path& path);
bool IsNpzCloud(const std::filesystem::path& path);
// A vector, or a matrix of one column.
absl::StatusOr<std::vector<int32_t>> ReadNpyLabels(const std::filesystem::path& path);
bool IsNpyLabels(const std::filesystem::path& path);

}  // namespace shardline
