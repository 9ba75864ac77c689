#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "data/points/point_cloud.h"

namespace shardline {

// Writes all that the cloud has, as binary little-endian PLY.
absl::Status WritePly(const PointCloud& cloud, const std::filesystem::path& path);

}  // namespace shardline
