#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "data/points/point_cloud.h"
#include "models/minkunet/classes.h"

namespace shardline::minkunet {

// Writes, for a target at each of the cloud's points, NAME.pred.ply with a colour for each class,
// the labels alone as NAME.pred.npy, and a view from above as NAME.pred.png. For SemanticKITTI it
// adds NAME.pred.label, in that data set's raw ids.
absl::Status WritePredictions(PointCloud cloud, std::span<const int32_t> targets,
                              const Classes& classes, const std::filesystem::path& name);

}  // namespace shardline::minkunet
