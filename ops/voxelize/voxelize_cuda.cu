#include <algorithm>

#include "common/status.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/groups.h"
#include "ops/voxelize/voxelize_cuda.h"

namespace shardline::cuda {
namespace {

// Fills all but `values` and `counts`.
template <typename T>
Voxels<T> Assign(const Stream& stream, VoxelGrid<T> grid, Points<T> points, int64_t max_voxels) {
  const int64_t count = points.count();
  const Array<bool> insides = stream.Allocate<bool>(count);
  bool* const inside = insides.data();
  const Array<Cell<3>> cells = Tabulate<Cell<3>>(stream, count, [=] __device__(int64_t i) {
    const int32_t x = grid.CellAlong(0, points[i][0]);
    const int32_t y = grid.CellAlong(1, points[i][1]);
    const int32_t z = grid.CellAlong(2, points[i][2]);
    inside[i] = (x | y | z) >= 0;
    return Cell<3>{z, y, x};
  });
  const Numbering<3> all = Number<3>(stream, cells.span(), inside);
  const int64_t voxels = std::min(all.table.cells.size(), max_voxels);
  if (voxels < all.table.cells.size()) {
    ForEach(stream, count, [=, voxel = all.row_of_item.data()] __device__(int64_t i) {
      if (voxel[i] >= voxels) voxel[i] = kNoRow;
    });
  }
  return {.cells = all.table.cells.first(voxels),
          .voxel_of_point = all.row_of_item,
          .outside = Count(stream, count, [=] __device__(int64_t i) { return !inside[i]; })};
}

// Keeps only the voxels in `order`, in that order.
template <typename T>
void Renumber(const Stream& stream, const Array<int64_t>& order, Voxels<T>& voxels) {
  const Array<int32_t> numbers = stream.Filled<int32_t>(voxels.cells.size(), 0xff);
  int32_t* const number = numbers.data();
  const int64_t* const old = order.data();
  const Cell<3>* const cells = voxels.cells.data();
  voxels.cells = Tabulate<Cell<3>>(stream, order.size(), [=] __device__(int64_t i) {
    number[old[i]] = static_cast<int32_t>(i);
    return cells[old[i]];
  });
  int32_t* const voxel = voxels.voxel_of_point.data();
  ForEach(stream, voxels.voxel_of_point.size(), [=] __device__(int64_t i) {
    if (voxel[i] != kNoRow) voxel[i] = number[voxel[i]];
  });
}

// Fills `counts`, and returns each voxel's points.
template <typename T>
Groups Gather(const Stream& stream, int64_t max_points, Voxels<T>& voxels) {
  const Groups groups = GroupBy(stream, voxels.voxel_of_point.span(), voxels.cells.size());
  voxels.counts =
      Tabulate<int32_t>(stream, groups.count(), [=, view = groups.view()] __device__(int64_t v) {
        return std::min(view.size(v), max_points);
      });
  return groups;
}

template <typename T>
Array<int64_t> KeptByHeight(const Stream& stream, HeightFilter filter, Points<T> points,
                            int32_t max_points, Voxels<T>& voxels) {
  const Groups stored = Gather(stream, max_points, voxels);
  const Array<Cell<2>> footprints = Tabulate<Cell<2>>(
      stream, stored.count(),
      [=, cells = voxels.cells.data()] __device__(int64_t v) { return filter.ColumnOf(cells[v]); });
  const Numbering<2> columns = Number<2>(stream, footprints.span());
  const Groups stacks = GroupBy(stream, columns.row_of_item.span(), columns.table.cells.size());

  const Groups::View stack = stacks.view();
  const Groups::View points_of = stored.view();
  const int32_t* const counts = voxels.counts.data();
  const Array<Heights<T>> heights =
      Tabulate<Heights<T>>(stream, stacks.count(), [=] __device__(int64_t column) {
        Heights<T> own;
        for (int64_t i = 0; i < stack.size(column); ++i) {
          const int64_t voxel = stack.member(column, i);
          for (int32_t slot = 0; slot < counts[voxel]; ++slot) {
            const T z = points[points_of.member(voxel, slot)][2];
            own.Include({z, z});
          }
        }
        return own;
      });
  const CellTable<2>::View table = columns.table.view();
  return Select(stream, stored.count(),
                [=, column = footprints.data(), of_column = heights.data()] __device__(int64_t v) {
                  return filter.Passes(column[v], table, of_column);
                });
}

}  // namespace

template <typename T>
absl::StatusOr<Voxels<T>> VoxelizeCapped(const Stream& stream, const VoxelGrid<T>& grid,
                                         const Points<T>& points, const VoxelCaps& caps) {
  RETURN_IF_ERROR(points.Validate());
  RETURN_IF_ERROR(caps.Validate(grid.cells));
  const int32_t max_points = caps.max_points;
  Voxels<T> voxels = Assign(stream, grid, points, caps.max_voxels);
  if (caps.height_filter) {
    Renumber(stream, KeptByHeight(stream, *caps.height_filter, points, max_points, voxels), voxels);
  }
  RETURN_IF_ERROR(caps.CheckRoom(voxels.cells.size(), points.columns));
  const Groups groups = Gather(stream, max_points, voxels);
  const Array<T> means = caps.pad_with_mean ? GroupMeans(stream, groups, points.values.data(),
                                                         points.columns, max_points)
                                            : Array<T>();
  const Groups::View view = groups.view();
  const T* const padding = means.data();
  voxels.values = Tabulate<T>(stream, groups.count() * max_points, points.columns,
                              [=] __device__(int64_t row, int64_t c) -> T {
                                const int64_t voxel = row / max_points;
                                const int64_t slot = row % max_points;
                                if (slot < view.size(voxel))
                                  return points[view.member(voxel, slot)][c];
                                return padding ? padding[voxel * points.columns + c] : 0;
                              });
  return voxels;
}

template <typename T>
absl::StatusOr<Voxels<T>> VoxelizeMean(const Stream& stream, const VoxelGrid<T>& grid,
                                       const Points<T>& points) {
  RETURN_IF_ERROR(points.Validate());
  Voxels<T> voxels = Assign(stream, grid, points, kMaxRows);
  Array<int64_t> order = Iota(stream, voxels.cells.size());
  const Cell<3>* const cells = voxels.cells.data();
  for (int axis = 0; axis < 3; ++axis) {
    StableSortBy(stream, order, [=] __device__(int64_t voxel) { return cells[voxel][axis]; });
  }
  Renumber(stream, order, voxels);
  const Groups groups = Gather(stream, kMaxRows, voxels);
  voxels.values = GroupMeans(stream, groups, points.values.data(), points.columns, kMaxRows);
  return voxels;
}

template absl::StatusOr<Voxels<float>> VoxelizeCapped(const Stream&, const VoxelGrid<float>&,
                                                      const Points<float>&, const VoxelCaps&);
template absl::StatusOr<Voxels<double>> VoxelizeCapped(const Stream&, const VoxelGrid<double>&,
                                                       const Points<double>&, const VoxelCaps&);
template absl::StatusOr<Voxels<float>> VoxelizeMean(const Stream&, const VoxelGrid<float>&,
                                                    const Points<float>&);
template absl::StatusOr<Voxels<double>> VoxelizeMean(const Stream&, const VoxelGrid<double>&,
                                                     const Points<double>&);

}  // namespace shardline::cuda
