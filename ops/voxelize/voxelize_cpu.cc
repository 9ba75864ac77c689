#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/huge_pages.h"
#include "common/status.h"
#include "ops/voxelize/voxelize.h"

namespace shardline {
namespace {

// How many points ahead they are fetched, so that the cache misses overlap.
constexpr int64_t kPointsAhead = 24;
// Points that are stored after one round of clearing.
constexpr int64_t kBlock = 32;
// Voxels are numbered as they appear, so the one this far after the current one is cleared soon.
constexpr int64_t kVoxelsAhead = 64;
// So much of a voxel is cleared unasked, which is mostly enough and costs less than a wrong branch.
constexpr int64_t kClearedValues = 12;
constexpr int kDigitBits = 11;
// Points whose cells are found together for sorting.
constexpr int64_t kLocated = 256;

// Cheaper than a memcpy of any length, for the three to five columns that are usual.
template <typename T>
void CopyPoint(const T* from, int64_t columns, T* to) {
  std::memcpy(to, from, 3 * sizeof(T));
  for (int64_t column = 3; column < columns; ++column) to[column] = from[column];
}

}  // namespace

absl::Status VoxelCaps::Validate(std::array<int32_t, 3> cells) const {
  if (max_points < 1 || max_voxels < 1) {
    return BadInput("max_points and max_voxels must be at least 1, not ", max_points, " and ",
                    max_voxels);
  }
  return height_filter ? height_filter->Validate(cells) : absl::OkStatus();
}

absl::Status VoxelCaps::CheckRoom(int64_t voxels, int64_t columns) const {
  if (voxels * max_points <= kMaxVoxelValues / columns) return absl::OkStatus();
  return BadInput(voxels, " voxels of ", max_points, " points with ", columns,
                  " columns exceed 2^31 values; lower max_points or max_voxels");
}

template <typename T>
int64_t Voxelizer<T>::Assign(const Points<T>& points, int64_t max_voxels) {
  const int64_t total = points.count();
  voxel_of_point_.resize(total);
  // At first it has each point's first point.
  int32_t* const numbers = voxel_of_point_.data();
  const int64_t outside = finder_.Find(grid_, points, voxel_of_point_);
  const GridCell* const cells = finder_.cells().data();
  const int64_t most = std::min(total, max_voxels);
  first_points_.resize(most + 1);
  int32_t* const firsts = first_points_.data();
  int32_t voxels = 0;
#pragma GCC unroll 4
  for (int32_t point = 0; point < total; ++point) {
    // Whether a point is its cell's first cannot be predicted, so each is taken for it at first.
    const int32_t first = numbers[point];
    const int32_t may_open = IsInside(cells[point]) && voxels < most;
    firsts[voxels] = point;
    numbers[point] = may_open ? voxels : kNoRow;
    numbers[point] = numbers[first];
    voxels += may_open & (first == point);
  }
  first_points_.resize(voxels);
  GatherCells();
  return outside;
}

template <typename T>
void Voxelizer<T>::Renumber(std::span<const int32_t> voxels) {
  new_numbers_.assign(cells_.size(), kNoRow);
  for (int32_t i = 0; i < std::ssize(voxels); ++i) {
    new_numbers_[voxels[i]] = i;
    first_points_[i] = first_points_[voxels[i]];
  }
  first_points_.resize(voxels.size());
  GatherCells();
  for (int32_t& voxel : voxel_of_point_) {
    if (voxel != kNoRow) voxel = new_numbers_[voxel];
  }
}

template <typename T>
void Voxelizer<T>::GatherCells() {
  cells_.resize(first_points_.size());
  std::ranges::transform(first_points_, cells_.begin(),
                         [cells = finder_.cells()](int32_t point) { return cells[point]; });
}

template <typename T>
void Voxelizer<T>::GatherPoints(const Points<T>& points) {
  counts_.assign(first_points_.size(), 1);
  rows_.resize(first_points_.size() * points.columns);
  T* row = rows_.data();
  const Points<T> own = points;
#pragma GCC unroll 4
  for (const int32_t point : first_points_) {
    CopyPoint(own[point], own.columns, row);
    row += own.columns;
  }
}

template <typename T>
void Voxelizer<T>::Store(const Points<T>& points, int64_t voxels, int32_t max_points) {
  const int64_t columns = points.columns;
  const int64_t row_values = max_points * columns;
  // Beyond the voxels there is room for clearing too much.
  const size_t values = voxels * row_values + kClearedValues;
  if (max_points != max_points_ || columns != columns_ || values > slots_.capacity()) {
    // Freed first, so that two buffers never exist at once. Spare room is not touched until used.
    slots_ = std::vector<T>();
    slots_.reserve(values + values / 4);
    AskForHugePages(slots_.data(), values * sizeof(T));
    written_.clear();
    max_points_ = max_points;
    columns_ = columns;
  }
  if (voxels > std::ssize(written_)) {
    slots_.resize(values);
    written_.resize(voxels);
  }
  counts_.assign(voxels, 0);
  T* const slots = slots_.data();
  const std::span<const int32_t> all = voxel_of_point_;
  int64_t cleared = 0;
  for (int64_t first = 0; first < std::ssize(all); first += kBlock) {
    const auto block = all.subspan(first, std::min(kBlock, std::ssize(all) - first));
    for (; cleared < voxels && first_points_[cleared] < first + std::ssize(block); ++cleared) {
      T* const row = slots + cleared * row_values;
      const T* const soon = row + kVoxelsAhead * row_values;
      Prefetch<Access::kWrite>(soon);
      Prefetch<Access::kWrite>(soon + kClearedValues - 1);
      std::fill_n(row, kClearedValues, 0);
      const int64_t stale = written_[cleared] * columns;
      if (stale > kClearedValues) std::fill(row + kClearedValues, row + stale, 0);
    }
    const T* point = points[first];
    int32_t* const counts = counts_.data();
    for (const int64_t voxel : block) {
      if (voxel != kNoRow && counts[voxel] < max_points) {
        CopyPoint(point, columns, slots + voxel * row_values + counts[voxel]++ * columns);
      }
      point += columns;
    }
  }
  std::ranges::copy(counts_, written_.begin());
}

template <typename T>
void Voxelizer<T>::PadWithMeans() {
  for (int64_t voxel = 0; voxel < std::ssize(counts_); ++voxel) {
    const int32_t count = counts_[voxel];
    for (int64_t column = 0; column < columns_; ++column) {
      T* const values = slots_.data() + voxel * max_points_ * columns_ + column;
      double sum = 0;
      for (int32_t slot = 0; slot < count; ++slot) sum += values[slot * columns_];
      for (int32_t slot = count; slot < max_points_; ++slot) values[slot * columns_] = sum / count;
    }
    written_[voxel] = max_points_;
  }
}

template <typename T>
absl::StatusOr<Voxels<T>> Voxelizer<T>::Capped(const Points<T>& points, const VoxelCaps& caps) {
  RETURN_IF_ERROR(points.Validate());
  RETURN_IF_ERROR(caps.Validate(grid_.cells));
  const int64_t outside = Assign(points, caps.max_voxels);
  if (caps.height_filter)
    Renumber(caps.height_filter->Keep(points, voxel_of_point_, cells_, caps.max_points));
  RETURN_IF_ERROR(caps.CheckRoom(std::ssize(cells_), points.columns));
  if (caps.max_points == 1) {
    GatherPoints(points);
    return Voxels<T>{rows_, cells_, counts_, voxel_of_point_, outside};
  }
  Store(points, std::ssize(cells_), caps.max_points);
  if (caps.pad_with_mean) PadWithMeans();
  const size_t values = cells_.size() * caps.max_points * points.columns;
  return Voxels<T>{std::span(slots_).first(values), cells_, counts_, voxel_of_point_, outside};
}

template <typename T>
void Voxelizer<T>::SortByCell(const Points<T>& points) {
  const int64_t total = points.count();
  sorted_.resize(total);
  size_t inside = 0;
  std::array<GridCell, kLocated> block;
  for (int64_t first = 0; first < total; first += kLocated) {
    const auto cells = std::span(block).first(std::min(kLocated, total - first));
    grid_.Locate(points, first, cells);
    for (int64_t i = 0; i < std::ssize(cells); ++i) {
      sorted_[inside] = {cells[i], static_cast<int32_t>(first + i)};
      inside += IsInside(cells[i]);
    }
  }
  sorted_.resize(inside);
  unsorted_.resize(inside);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t highest = grid_.cells[2 - axis] - 1;
    for (int shift = 0; highest >> shift > 0; shift += kDigitBits) {
      const auto digit = [&](const Placed& each) {
        return each.cell[axis] >> shift & ((1 << kDigitBits) - 1);
      };
      sorted_.swap(unsorted_);
      std::array<int32_t, 1 << kDigitBits> next{};
      for (const Placed& each : unsorted_) ++next[digit(each)];
      std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
      for (const Placed& each : unsorted_) {
        Placed* const place = &sorted_[next[digit(each)]++];
        *place = each;
        Prefetch<Access::kWrite>(reinterpret_cast<const char*>(place) + kCacheLineBytes);
      }
    }
  }
}

template <typename T>
absl::StatusOr<Voxels<T>> Voxelizer<T>::Mean(const Points<T>& points) {
  RETURN_IF_ERROR(points.Validate());
  SortByCell(points);
  const int64_t inside = std::ssize(sorted_);
  voxel_of_point_.assign(points.count(), kNoRow);
  cells_.resize(inside);
  // First where each voxel's points end.
  counts_.resize(inside);
  int32_t last = -1;
  std::array<int32_t, 3> before = {-1, -1, -1};
  for (int32_t i = 0; i < inside; ++i) {
    const auto& [cell, point] = sorted_[i];
    last += ((cell[0] ^ before[0]) | (cell[1] ^ before[1]) | (cell[2] ^ before[2])) != 0;
    cells_[last] = before = cell;
    counts_[last] = i + 1;
    voxel_of_point_[point] = last;
  }
  cells_.resize(last + 1);
  counts_.resize(last + 1);
  std::adjacent_difference(counts_.begin(), counts_.end(), counts_.begin());

  const int64_t columns = points.columns;
  rows_.resize(counts_.size() * columns);
  const Placed* own = sorted_.data();
  T* mean = rows_.data();
  for (const int32_t count : counts_) {
    Prefetch<Access::kRead>(points[own[std::min(kPointsAhead, &sorted_.back() - own)].point]);
    // Three at a time, as the end of each loop is a branch that cannot be predicted.
    for (int64_t next = 0; next < columns; next += 3) {
      const int64_t column = std::min(next, columns - 3);
      double a = 0, b = 0, c = 0;
      for (int32_t i = 0; i < count; ++i) {
        const T* const values = points[own[i].point] + column;
        a += values[0];
        b += values[1];
        c += values[2];
      }
      mean[column] = a / count;
      mean[column + 1] = b / count;
      mean[column + 2] = c / count;
    }
    mean += columns;
    own += count;
  }
  return Voxels<T>{rows_, cells_, counts_, voxel_of_point_, points.count() - inside};
}

template class Voxelizer<float>;
template class Voxelizer<double>;

}  // namespace shardline
