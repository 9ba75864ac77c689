#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/points/class_map.h"
#include "shardline/torch/model.h"

namespace shardline::minkunet {

// The target of a point that is neither learned from nor scored.
inline constexpr int32_t kIgnored = -1;

// How the labels in files relate to the network's outputs, which are the targets.
struct Classes {
  enum class Scheme { kPlain, kSemanticKitti, kScanNet };

  absl::StatusOr<std::vector<int32_t>> ToTargets(std::span<const int32_t> labels) const;
  int32_t ToLabel(int32_t target) const;
  // False for an output that stands for an ignored label, which is never predicted.
  bool IsScored(int32_t target) const;
  std::string Name(int32_t target) const;

  // Accuracy, each class's IoU and their mean, from counts by [target, prediction]. A class that
  // neither occurs nor is predicted has no IoU. With no counts at all there are no metrics.
  Metrics Score(std::span<const double> confusion) const;

  Scheme scheme = Scheme::kPlain;
  int32_t count = 20;
  // Ignored, as all negative labels are.
  int32_t ignore_label = 255;
};

}  // namespace shardline::minkunet
