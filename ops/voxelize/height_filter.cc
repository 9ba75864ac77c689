#include "ops/voxelize/height_filter.h"

#include <algorithm>
#include <limits>

#include "common/status.h"
#include "ops/cell_index.h"

namespace shardline {
namespace {

constexpr int kMaxWindow = 255;

template <typename T>
struct Heights {
  void Include(const Heights& other) {
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
  }

  T lowest = std::numeric_limits<T>::max();
  T highest = std::numeric_limits<T>::lowest();
};

}  // namespace

template <typename T>
absl::StatusOr<std::vector<int32_t>> HeightFilter::Keep(
    const VoxelGrid<T>& grid, const Points<T>& points, std::span<const int32_t> voxel_of_point,
    std::span<const std::array<int32_t, 3>> cells, int32_t max_points) const {
  if (factor < 1 || grid.cells[0] % factor != 0 || grid.cells[1] % factor != 0) {
    return BadInput("the height filter's factor, ", factor, ", must divide the grid's ",
                    grid.cells[0], " by ", grid.cells[1], " cells");
  }
  if (window < 1 || window > kMaxWindow || !(low < high)) {
    return BadInput("the height filter needs a window from 1 to ", kMaxWindow,
                    " and a low threshold below the high one");
  }
  CellIndex<2> columns;
  std::vector<int32_t> column_of_voxel;
  column_of_voxel.reserve(cells.size());
  for (const auto& [z, y, x] : cells) {
    column_of_voxel.push_back(columns.Insert({y / factor, x / factor}));
  }

  std::vector<Heights<T>> heights(columns.size());
  std::vector<int32_t> seen(cells.size());
  for (int64_t i = 0; i < std::ssize(voxel_of_point); ++i) {
    const int32_t voxel = voxel_of_point[i];
    if (voxel == kNoRow || seen[voxel]++ >= max_points) continue;
    heights[column_of_voxel[voxel]].Include({points[i][2], points[i][2]});
  }

  std::vector<bool> stays;
  for (const auto& [y, x] : columns.cells()) {
    Heights<T> around;
    for (int i = 0; i < window * window; ++i) {
      // Past the largest int32 these wrap to negative cells, where there is nothing either.
      const int32_t near =
          columns.Find({static_cast<int32_t>(int64_t{y} - window / 2 + i / window),
                        static_cast<int32_t>(int64_t{x} - window / 2 + i % window)});
      if (near != kNoRow) around.Include(heights[near]);
    }
    const T spread = around.highest - around.lowest;
    stays.push_back(spread > static_cast<T>(low) && spread < static_cast<T>(high));
  }

  std::vector<int32_t> kept;
  for (int32_t voxel = 0; voxel < std::ssize(cells); ++voxel) {
    if (stays[column_of_voxel[voxel]]) kept.push_back(voxel);
  }
  return kept;
}

template absl::StatusOr<std::vector<int32_t>> HeightFilter::Keep(
    const VoxelGrid<float>&, const Points<float>&, std::span<const int32_t>,
    std::span<const std::array<int32_t, 3>>, int32_t) const;
template absl::StatusOr<std::vector<int32_t>> HeightFilter::Keep(
    const VoxelGrid<double>&, const Points<double>&, std::span<const int32_t>,
    std::span<const std::array<int32_t, 3>>, int32_t) const;

}  // namespace shardline
