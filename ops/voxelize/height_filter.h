#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/voxelize/grid.h"

namespace shardline {

// spconv's `block_filtering`, which drops flat ground and tall walls. The grid is cut into upright
// columns of `factor` × `factor` cells. A voxel stays if, in the `window` × `window` columns around
// it, the stored points span a height strictly between `low` and `high`.
struct HeightFilter {
  // The voxels that stay, in order. `cells` are as z, y, x, and each stores its first `max_points`.
  template <typename T>
  absl::StatusOr<std::vector<int32_t>> Keep(const VoxelGrid<T>& grid, const Points<T>& points,
                                            std::span<const int32_t> voxel_of_point,
                                            std::span<const std::array<int32_t, 3>> cells,
                                            int32_t max_points) const;

  int factor = 8;
  int window = 3;
  double low = 0.1;
  double high = 2;
};

}  // namespace shardline
