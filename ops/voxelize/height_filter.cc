#include "ops/voxelize/height_filter.h"

#include "common/status.h"

namespace shardline {
namespace {

constexpr int kMaxWindow = 255;

}  // namespace

absl::Status HeightFilter::Validate(std::array<int32_t, 3> cells) const {
  if (factor < 1 || cells[0] % factor != 0 || cells[1] % factor != 0) {
    return BadInput("the height filter's factor, ", factor, ", must divide the grid's ", cells[0],
                    " by ", cells[1], " cells");
  }
  if (window < 1 || window > kMaxWindow || !(low < high)) {
    return BadInput("the height filter needs a window from 1 to ", kMaxWindow,
                    " and a low threshold below the high one");
  }
  return absl::OkStatus();
}

template <typename T>
std::vector<int32_t> HeightFilter::Keep(const Points<T>& points,
                                        std::span<const int32_t> voxel_of_point,
                                        std::span<const std::array<int32_t, 3>> cells,
                                        int32_t max_points) const {
  CellIndex<2> columns;
  std::vector<int32_t> column_of_voxel;
  column_of_voxel.reserve(cells.size());
  for (const auto& cell : cells) column_of_voxel.push_back(columns.Insert(ColumnOf(cell)));

  std::vector<Heights<T>> heights(columns.size());
  std::vector<int32_t> seen(cells.size());
  for (int64_t i = 0; i < std::ssize(voxel_of_point); ++i) {
    const int32_t voxel = voxel_of_point[i];
    if (voxel == kNoRow || seen[voxel]++ >= max_points) continue;
    heights[column_of_voxel[voxel]].Include({points[i][2], points[i][2]});
  }

  std::vector<bool> stays;
  for (const auto& column : columns.cells())
    stays.push_back(Passes(column, columns, heights.data()));

  std::vector<int32_t> kept;
  for (int32_t voxel = 0; voxel < std::ssize(cells); ++voxel) {
    if (stays[column_of_voxel[voxel]]) kept.push_back(voxel);
  }
  return kept;
}

template std::vector<int32_t> HeightFilter::Keep(const Points<float>&, std::span<const int32_t>,
                                                 std::span<const std::array<int32_t, 3>>,
                                                 int32_t) const;
template std::vector<int32_t> HeightFilter::Keep(const Points<double>&, std::span<const int32_t>,
                                                 std::span<const std::array<int32_t, 3>>,
                                                 int32_t) const;

}  // namespace shardline
