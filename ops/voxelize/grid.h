// Points, and the grids that they fall into. T is float or double.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "ops/host_device.h"

namespace shardline {

// A row-major matrix whose first columns are x, y and z.
template <typename T>
struct Points {
  absl::Status Validate() const;
  constexpr int64_t count() const { return std::ssize(values) / columns; }
  constexpr const T* operator[](int64_t point) const { return values.data() + point * columns; }

  std::span<const T> values;
  int64_t columns = 3;
};

// As z, y, x. A point that is outside its grid has -1 for the axes along which it is.
using GridCell = std::array<int32_t, 3>;

constexpr bool IsInside(const GridCell& cell) { return (cell[0] | cell[1] | cell[2]) >= 0; }

// Writes the bits within `mask` of a quick hash of each.
void HashCells(std::span<const GridCell> cells, uint32_t mask, int32_t* hashes);

// A box of cells. A point is in cell floor((p - origin) / size), worked out in T with a true
// division: a wider type or a reciprocal would move points that lie on a border.
template <typename T>
struct VoxelGrid {
  // `range` is the lowest x, y and z and then the highest. Its extent is rounded to whole cells.
  static absl::StatusOr<VoxelGrid> Create(std::array<double, 3> size, std::array<double, 6> range);

  // -1 for a position that is outside, or is not a number.
  SHARDLINE_HOST_DEVICE int32_t CellAlong(int axis, T position) const {
    const T cell = std::floor((position - origin[axis]) / size[axis]);
    return cell >= 0 && cell < static_cast<T>(cells[axis]) ? static_cast<int32_t>(cell) : -1;
  }

  // The same in vectors, for the points from `first` on. Returns how many are outside.
  int64_t Locate(const Points<T>& points, int64_t first, std::span<GridCell> found) const;

  // All by x, y, z.
  std::array<T, 3> origin;
  std::array<T, 3> size;
  std::array<int32_t, 3> cells;
};

// Fails unless every size is positive and finite as a T.
template <typename T>
absl::Status ValidateVoxelSize(std::array<double, 3> size);

}  // namespace shardline
