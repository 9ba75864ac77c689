#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/voxelize/grid.h"

namespace shardline {

// Finds for each point the first one in the same cell, with no branch that depends on the data.
//
// Every point writes its number into the slot that its cell hashes to, the last point first. Each
// then reads its slot back. If the point that it finds there has the same cell, that is the cell's
// first. The few others try again with another hash. The slots need no clearing, as a
// point reads only what it has just written to.
class FirstPoints {
 public:
  // Fills `firsts`, which is as long as `points`. Returns how many points are outside the grid.
  template <typename T>
  int64_t Find(const VoxelGrid<T>& grid, const Points<T>& points, std::span<int32_t> firsts);

  // Of each point.
  std::span<const GridCell> cells() const { return cells_; }

 private:
  // One round for `count` ascending points. `firsts` has their slots, and gets the points that are
  // in those. Returns how many then have one of another cell, and lists them in `unmatched_`.
  template <typename PointAt>
  int64_t Match(int64_t count, PointAt point_at, int32_t* firsts);

  std::vector<GridCell> cells_;
  std::vector<int32_t> slots_;
  std::vector<int32_t> unmatched_;
};

}  // namespace shardline
