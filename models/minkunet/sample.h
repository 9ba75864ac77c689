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

// Rows of a scan: at first one for each point, and after merging one for each cell.
struct Sample {
  std::vector<std::array<int32_t, 3>> cells;
  std::vector<float> features;
  // For training: a target for each row.
  std::vector<int32_t> targets;
  // For inference: each point's row, or kNoRow if its position is not finite.
  std::vector<int32_t> row_of_point;
};

// These put the cells along a space-filling curve, so that a convolution finds neighbours close by
// in memory.
//
// A cell has the features of its first point, and is ignored unless its points' targets agree.
Sample MergeForTraining(const Sample& points, int64_t channels);
// A cell has the mean of its points' features.
Sample MergeForInference(const Sample& points, int64_t channels);

struct Sampling {
  // Both give a row for each point that is used.
  absl::StatusOr<Sample> ForTraining(const PointCloud& cloud, std::span<const int32_t> targets,
                                     uint64_t key) const;
  absl::StatusOr<Sample> ForInference(const PointCloud& cloud) const;

  double voxel_size = 0.05;
  Features features;
  // Colours run from -0.5 to 0.5 instead.
  bool center_colors = false;
  bool augment = true;
};

}  // namespace shardline::minkunet
