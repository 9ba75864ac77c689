// The files of `shardline voxelize`. An npz file has the arrays under their upstream names. A PLY
// file has a point for each voxel, which is the mean of those that it stores.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "absl/status/status.h"
#include "data/points/point_cloud.h"
#include "ops/voxelize/quantize.h"
#include "ops/voxelize/voxelize.h"

namespace shardline::cli {

absl::Status CheckVoxelFileName(const std::filesystem::path& path);

struct VoxelLayout {
  // 0 for means.
  int64_t max_points = 0;
  // At least the number of voxels. The rest are zeros.
  int64_t rows = 0;
};

// In both, the voxels have the columns of `source`'s Matrix.
template <typename T>
absl::Status WriteVoxels(const PointCloud& source, const Voxels<T>& voxels, VoxelLayout layout,
                         const std::filesystem::path& path);
template <typename T>
absl::Status WriteQuantized(const PointCloud& source, const Quantized& voxels,
                            std::span<const T> rows, std::span<const int32_t> labels,
                            const std::filesystem::path& path);

}  // namespace shardline::cli
