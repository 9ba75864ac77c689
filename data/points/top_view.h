#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "data/points/point_cloud.h"

namespace shardline {

// Writes a PNG of a coloured cloud as seen from above, with x to the right and y upwards. The
// highest point wins each pixel.
absl::Status WriteTopView(const PointCloud& cloud, const std::filesystem::path& path);

}  // namespace shardline
