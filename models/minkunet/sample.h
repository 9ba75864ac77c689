// From a scan to the network's input.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/points/point_cloud.h"

namespace shardline::minkunet {

// The input channels, in this order.
struct Features {
  // A comma-separated list of their names.
  static absl::StatusOr<Features> Parse(std::string_view names);

  int64_t channels() const { return 3 * color + 3 * geometry + intensity; }

  // Red, green and blue, from 0 to 1.
  bool color = false;
  // The constant 1, the height above the scan's median point, and the distance from it in plan.
  bool geometry = false;
  // As the file has it.
  bool intensity = false;
};

struct Sample {
  // Along a space-filling curve, so that a convolution finds neighbours close by in memory.
  std::vector<std::array<int32_t, 3>> cells;
  std::vector<float> features;
  // For training: a target for each cell.
  std::vector<int32_t> targets;
  // For inference: each point's cell, or kNoRow if its position is not finite.
  std::vector<int32_t> cell_of_point;
};

struct Sampling {
  // A cell has the features of its first point, and is ignored unless its points' targets agree.
  absl::StatusOr<Sample> ForTraining(const PointCloud& cloud, std::span<const int32_t> targets,
                                     uint64_t key) const;
  // A cell has the mean of its points' features.
  absl::StatusOr<Sample> ForInference(const PointCloud& cloud) const;

  double voxel_size = 0.05;
  Features features;
  // Colours run from -0.5 to 0.5 instead.
  bool center_colors = false;
  bool augment = true;
};

}  // namespace shardline::minkunet
