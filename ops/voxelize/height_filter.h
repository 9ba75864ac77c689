#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "ops/cell_index.h"
#include "ops/voxelize/grid.h"

namespace shardline {

template <typename T>
struct Heights {
  constexpr void Include(const Heights& other) {
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
  }

  T lowest = std::numeric_limits<T>::max();
  T highest = std::numeric_limits<T>::lowest();
};

// spconv's `block_filtering`, which drops flat ground and tall walls. The grid is cut into upright
// columns of `factor` × `factor` cells. A voxel stays if, in the `window` × `window` columns around
// it, the stored points span a height strictly between `low` and `high`.
struct HeightFilter {
  // For a grid with these cells by x, y, z. Comes before the rest.
  absl::Status Validate(std::array<int32_t, 3> cells) const;

  // The voxels that stay, in order. `cells` are as z, y, x, and each stores its first `max_points`.
  template <typename T>
  std::vector<int32_t> Keep(const Points<T>& points, std::span<const int32_t> voxel_of_point,
                            std::span<const std::array<int32_t, 3>> cells,
                            int32_t max_points) const;

  constexpr std::array<int32_t, 2> ColumnOf(const std::array<int32_t, 3>& cell) const {
    return {cell[1] / factor, cell[2] / factor};
  }

  // Whether a column's voxels stay. `columns.Find` gives a column's place in `heights`.
  template <typename Columns, typename T>
  constexpr bool Passes(std::array<int32_t, 2> column, const Columns& columns,
                        const Heights<T>* heights) const {
    Heights<T> around;
    for (int i = 0; i < window * window; ++i) {
      // Past the largest int32 these wrap to negative cells, where there is nothing either.
      const int32_t near =
          columns.Find({static_cast<int32_t>(int64_t{column[0]} - window / 2 + i / window),
                        static_cast<int32_t>(int64_t{column[1]} - window / 2 + i % window)});
      if (near != kNoRow) around.Include(heights[near]);
    }
    const T spread = around.highest - around.lowest;
    return spread > static_cast<T>(low) && spread < static_cast<T>(high);
  }

  int factor = 8;
  int window = 3;
  double low = 0.1;
  double high = 2;
};

}  // namespace shardline
