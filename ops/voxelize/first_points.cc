#include "ops/voxelize/first_points.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/random.h"
#include "ops/cell_index.h"

namespace shardline {
namespace {

uint64_t ZAndY(const GridCell& cell) {
  uint64_t both = 0;
  std::memcpy(&both, cell.data(), sizeof(both));
  return both;
}

bool Differ(const GridCell& a, const GridCell& b) {
  return ((ZAndY(a) ^ ZAndY(b)) | static_cast<uint32_t>(a[2] ^ b[2])) != 0;
}

}  // namespace

template <typename PointAt>
int64_t FirstPoints::Match(int64_t count, PointAt point_at, int32_t* firsts) {
  int32_t* const slots = slots_.data();
#pragma GCC unroll 4
  for (int64_t i = count - 1; i >= 0; --i) slots[firsts[point_at(i)]] = point_at(i);
  // In a loop of its own, so that many of its cache misses overlap.
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) firsts[point_at(i)] = slots[firsts[point_at(i)]];
  const GridCell* const cells = cells_.data();
  int32_t* const unmatched = unmatched_.data();
  int64_t left = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int32_t point = unmatched[left] = point_at(i);
    left += Differ(cells[point], cells[firsts[point]]);
  }
  return left;
}

template <typename T>
int64_t FirstPoints::Find(const VoxelGrid<T>& grid, const Points<T>& points,
                          std::span<int32_t> firsts) {
  const int64_t total = points.count();
  cells_.resize(total);
  unmatched_.resize(total);
  // Their numbers must fit in `firsts`.
  slots_.resize(std::bit_ceil<uint64_t>(std::min(3 * total, 2 * kMaxRows)));
  const int64_t outside = grid.Locate(points, 0, cells_);
  HashCells(cells_, slots_.size() - 1, firsts.data());
  int64_t left = Match(total, [](int64_t i) { return static_cast<int32_t>(i); }, firsts.data());
  // Each round settles at least one cell.
  for (uint64_t round = 0; left > 0; ++round) {
    const uint64_t mask = std::min(slots_.size(), std::bit_ceil<size_t>(4 * left)) - 1;
    const uint64_t key = Key(0, round);
    for (const int32_t point : std::span(unmatched_).first(left)) {
      const GridCell& cell = cells_[point];
      firsts[point] = static_cast<int32_t>(Mix(Mix(ZAndY(cell) ^ key) + cell[2]) & mask);
    }
    left = Match(left, [&](int64_t i) { return unmatched_[i]; }, firsts.data());
  }
  return outside;
}

template int64_t FirstPoints::Find(const VoxelGrid<float>&, const Points<float>&,
                                   std::span<int32_t>);
template int64_t FirstPoints::Find(const VoxelGrid<double>&, const Points<double>&,
                                   std::span<int32_t>);

}  // namespace shardline
