#include <algorithm>
#include <cmath>

#include "common/status.h"
#include "ops/cell_index.h"
#include "ops/voxelize/grid.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/voxelize/grid_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Integers, typename Vector>
HWY_INLINE auto ToIntegers(Integers di, Vector whole) {
  if constexpr (sizeof(hn::TFromV<Vector>) == sizeof(int32_t)) {
    return hn::ConvertInRangeTo(di, whole);
  } else {
    return hn::DemoteInRangeTo(di, whole);
  }
}

template <typename T>
int64_t LocatePoints(const VoxelGrid<T>& given, const Points<T>& points, int64_t first,
                     std::span<GridCell> found) {
  // A copy, which no store can change.
  const VoxelGrid<T> grid = given;
  const hn::ScalableTag<T> d;
  const hn::Rebind<int32_t, decltype(d)> di;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto locate = [&](int axis, auto position) HWY_ATTR {
    const auto cell =
        hn::Floor((position - hn::Set(d, grid.origin[axis])) / hn::Set(d, grid.size[axis]));
    const auto inside = hn::And(cell >= hn::Zero(d), cell < hn::Set(d, grid.cells[axis]));
    return ToIntegers(di, hn::IfThenElse(inside, cell, hn::Set(d, -1)));
  };
  int64_t outside = 0;
  for (int64_t i = 0; i < std::ssize(found); i += lanes) {
    const int64_t n = std::min(lanes, std::ssize(found) - i);
    const T* from = points[first + i];
    hn::Vec<decltype(d)> x, y, z, unused;
    if (n == lanes && points.columns == 3) {
      hn::LoadInterleaved3(d, from, x, y, z);
    } else if (n == lanes && points.columns == 4) {
      hn::LoadInterleaved4(d, from, x, y, z, unused);
    } else {
      HWY_ALIGN T packed[3 * hn::MaxLanes(d)] = {};
      for (int64_t j = 0; j < n; ++j) std::copy_n(points[first + i + j], 3, packed + 3 * j);
      hn::LoadInterleaved3(d, packed, x, y, z);
    }
    const auto across = locate(0, x), along = locate(1, y), up = locate(2, z);
    outside +=
        hn::CountTrue(di, hn::And(hn::FirstN(di, n), hn::Or3(across, along, up) < hn::Zero(di)));
    std::array<GridCell, hn::MaxLanes(d)> last;
    GridCell* const to = n == lanes ? &found[i] : last.data();
    hn::StoreInterleaved3(up, along, across, di, reinterpret_cast<int32_t*>(to));
    if (n < lanes) std::copy_n(to, n, &found[i]);
  }
  return outside;
}

void HashEach(std::span<const GridCell> cells, uint32_t mask, int32_t* hashes) {
#pragma omp simd
  for (size_t i = 0; i < cells.size(); ++i) {
    const uint32_t z = cells[i][0], y = cells[i][1], x = cells[i][2];
    // The 16 cells of a square get neighbouring slots, as a scan's next point is mostly near its
    // last.
    uint32_t square = z * 0x9e3779b1 + (y >> 2) * 0x85ebca77 + (x >> 2) * 0xc2b2ae3d;
    square = (square ^ square >> 15) * 0x85ebca77;
    hashes[i] = static_cast<int32_t>((square ^ square >> 15 ^ (y & 3) << 2 ^ (x & 3)) & mask);
  }
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

template <typename T>
absl::Status Points<T>::Validate() const {
  if (columns < 3 || values.size() % columns != 0) {
    return BadInput("expected rows that begin with x, y and z, got ", values.size(), " values in ",
                    columns, " columns");
  }
  if (count() > kMaxRows) return BadInput("expected at most ", kMaxRows, " points, got ", count());
  return absl::OkStatus();
}

template <typename T>
absl::Status ValidateVoxelSize(std::array<double, 3> size) {
  for (double each : size) {
    if (each > 0 && std::isnormal(static_cast<T>(each))) continue;
    return BadInput("a voxel's size must be a positive number, not ", each);
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<VoxelGrid<T>> VoxelGrid<T>::Create(std::array<double, 3> size,
                                                  std::array<double, 6> range) {
  RETURN_IF_ERROR(ValidateVoxelSize<T>(size));
  VoxelGrid grid;
  for (int axis = 0; axis < 3; ++axis) {
    grid.origin[axis] = range[axis];
    grid.size[axis] = size[axis];
    const T cells =
        std::round((static_cast<T>(range[axis + 3]) - grid.origin[axis]) / grid.size[axis]);
    if (!(cells >= 1 && cells < 0x1p31)) {
      return BadInput("the range of ", std::string(1, "xyz"[axis]), ", ", range[axis], " to ",
                      range[axis + 3], ", must hold between 1 and 2^31 voxels of size ",
                      size[axis]);
    }
    grid.cells[axis] = static_cast<int32_t>(cells);
  }
  return grid;
}

template <typename T>
int64_t VoxelGrid<T>::Locate(const Points<T>& points, int64_t first,
                             std::span<GridCell> found) const {
  HWY_EXPORT_T(Table, LocatePoints<T>);
  return HWY_DYNAMIC_DISPATCH_T(Table)(*this, points, first, found);
}

HWY_EXPORT(HashEach);

void HashCells(std::span<const GridCell> cells, uint32_t mask, int32_t* hashes) {
  HWY_DYNAMIC_DISPATCH(HashEach)(cells, mask, hashes);
}

template struct Points<float>;
template struct Points<double>;
template struct VoxelGrid<float>;
template struct VoxelGrid<double>;
template absl::Status ValidateVoxelSize<float>(std::array<double, 3>);
template absl::Status ValidateVoxelSize<double>(std::array<double, 3>);

}  // namespace shardline
#endif
