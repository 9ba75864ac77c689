#include <algorithm>
#include <numeric>
#include <tuple>

#include "common/status.h"
#include "ops/voxelize/voxelize.h"

namespace shardline {
namespace {

// Points whose table slots are fetched together, so that their cache misses overlap.
constexpr int64_t kBlock = 128;
// Voxels are numbered as they appear, so the one this far after the current one is written soon.
constexpr int64_t kVoxelsAhead = 24;

// Cheaper than a call to memcpy, for the three to five columns that are usual.
template <typename T>
void CopyPoint(const T* from, int64_t columns, T* to) {
  to[0] = from[0];
  to[1] = from[1];
  to[2] = from[2];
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
  index_.Reset(std::min(total, max_voxels));
  voxel_of_point_.resize(total);
  int64_t outside = 0;
  std::array<int32_t, kBlock> x, y, z;
  std::array<uint32_t, kBlock> hashes;
  for (int64_t first = 0; first < total; first += kBlock) {
    const int64_t count = std::min(kBlock, total - first);
    grid_.Locate(points, first, count, {x.data(), y.data(), z.data()});
    for (int64_t i = 0; i < count; ++i) {
      hashes[i] = CellIndex<3>::Hash({z[i], y[i], x[i]});
      index_.PrefetchSlot(hashes[i]);
    }
    for (int64_t i = 0; i < count; ++i) {
      int32_t& voxel = voxel_of_point_[first + i];
      if ((x[i] | y[i] | z[i]) < 0) {
        voxel = kNoRow;
        ++outside;
      } else if (index_.size() < max_voxels) {
        voxel = index_.Insert({z[i], y[i], x[i]}, hashes[i]);
      } else {
        voxel = index_.Find({z[i], y[i], x[i]}, hashes[i]);
      }
    }
  }
  return outside;
}

template <typename T>
void Voxelizer<T>::Renumber(std::span<const int32_t> voxels) {
  new_numbers_.assign(index_.size(), kNoRow);
  renumbered_cells_.clear();
  for (int32_t voxel : voxels) {
    new_numbers_[voxel] = static_cast<int32_t>(renumbered_cells_.size());
    renumbered_cells_.push_back(index_.cells()[voxel]);
  }
  for (int32_t& voxel : voxel_of_point_) {
    if (voxel != kNoRow) voxel = new_numbers_[voxel];
  }
}

template <typename T>
void Voxelizer<T>::Store(const Points<T>& points, int64_t voxels, int32_t max_points) {
  const int64_t columns = points.columns;
  const size_t values = voxels * max_points * columns;
  if (max_points != max_points_ || columns != columns_ || values > slots_.capacity()) {
    // Freed first, so that two buffers never exist at once. Spare room is not touched until used.
    slots_ = std::vector<T>();
    slots_.reserve(values + values / 4);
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
  int32_t* const counts = counts_.data();
  const int64_t ahead = kVoxelsAhead * max_points * columns;
  for (int64_t i = 0; i < std::ssize(voxel_of_point_); ++i) {
    const int64_t voxel = voxel_of_point_[i];
    if (voxel == kNoRow || counts[voxel] == max_points) continue;
    T* const row = slots + voxel * max_points * columns;
    Prefetch<Access::kWrite>(row + ahead);
    CopyPoint(points[i], columns, row + counts[voxel]++ * columns);
  }
  for (int64_t voxel = 0; voxel < voxels; ++voxel) {
    T* const row = slots + voxel * max_points * columns;
    Prefetch<Access::kWrite>(row + ahead);
    if (written_[voxel] > counts[voxel]) {
      std::fill(row + counts[voxel] * columns, row + written_[voxel] * columns, 0);
    }
    written_[voxel] = counts[voxel];
  }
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
  std::span<const std::array<int32_t, 3>> cells = index_.cells();
  if (caps.height_filter) {
    order_ = caps.height_filter->Keep(points, voxel_of_point_, cells, caps.max_points);
    Renumber(order_);
    cells = renumbered_cells_;
  }
  RETURN_IF_ERROR(caps.CheckRoom(std::ssize(cells), points.columns));
  const int64_t slots = std::ssize(cells) * caps.max_points;
  Store(points, std::ssize(cells), caps.max_points);
  if (caps.pad_with_mean) PadWithMeans();
  return Voxels<T>{std::span(slots_).first(slots * points.columns), cells, counts_, voxel_of_point_,
                   outside};
}

template <typename T>
absl::StatusOr<Voxels<T>> Voxelizer<T>::Mean(const Points<T>& points) {
  RETURN_IF_ERROR(points.Validate());
  const int64_t outside = Assign(points, kMaxRows);
  order_.resize(index_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [cells = index_.cells()](int32_t voxel) {
    return std::tuple(cells[voxel][2], cells[voxel][1], cells[voxel][0]);
  });
  Renumber(order_);

  const int64_t columns = points.columns;
  counts_.assign(index_.size(), 0);
  sums_.assign(index_.size() * columns, 0);
  for (int64_t i = 0; i < std::ssize(voxel_of_point_); ++i) {
    const int32_t voxel = voxel_of_point_[i];
    if (voxel == kNoRow) continue;
    ++counts_[voxel];
    for (int64_t c = 0; c < columns; ++c) sums_[voxel * columns + c] += points[i][c];
  }
  means_.resize(sums_.size());
  for (int64_t voxel = 0, at = 0; voxel < index_.size(); ++voxel) {
    for (int64_t c = 0; c < columns; ++c, ++at) means_[at] = sums_[at] / counts_[voxel];
  }
  return Voxels<T>{means_, renumbered_cells_, counts_, voxel_of_point_, outside};
}

template class Voxelizer<float>;
template class Voxelizer<double>;

}  // namespace shardline
