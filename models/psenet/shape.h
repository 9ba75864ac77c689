#pragma once

#include <vector>

namespace shardline::psenet {

// An input's sides are multiples of this.
inline constexpr int kStride = 32;
inline constexpr int kStages = 4;

// ResNet-50 by default.
struct NetworkShape {
  int stem = 64;
  // For each stage.
  std::vector<int> blocks = {3, 4, 6, 3};
  std::vector<int> widths = {256, 512, 1024, 2048};
  int neck = 256;
  int maps = 7;
};

}  // namespace shardline::psenet
