// Voxelization on a bounded grid, with the results of spconv's CPU generators.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/cell_index.h"
#include "ops/voxelize/first_points.h"
#include "ops/voxelize/grid.h"
#include "ops/voxelize/height_filter.h"

namespace shardline {

// A limit on the result, since padding can make a small cloud ask for any amount of memory.
inline constexpr int64_t kMaxVoxelValues = int64_t{1} << 31;

// Both caps favour early points. Voxels that exist keep filling after the last one is made.
struct VoxelCaps {
  // For a grid with these cells by x, y, z.
  absl::Status Validate(std::array<int32_t, 3> cells) const;
  absl::Status CheckRoom(int64_t voxels, int64_t columns) const;

  int32_t max_points = 1;
  int64_t max_voxels = kMaxRows;
  // Fill a voxel's unused slots with the mean of its stored points, instead of zeros.
  bool pad_with_mean = false;
  std::optional<HeightFilter> height_filter;
};

// Views of a Voxelizer's buffers, which its next call overwrites.
template <typename T>
struct Voxels {
  int64_t size() const { return std::ssize(cells); }

  // [voxels, max_points, columns] from Capped, and [voxels, columns] from Mean.
  std::span<const T> values;
  std::span<const GridCell> cells;
  // The points that each voxel stores, or is the mean of.
  std::span<const int32_t> counts;
  // For each point, even one that found its voxel full. kNoRow if it is outside or has no voxel.
  std::span<const int32_t> voxel_of_point;
  // Points that are outside the grid or are not numbers.
  int64_t outside = 0;
};

// Allocates only when a cloud needs more room than any before it. Not thread-safe.
template <typename T>
class Voxelizer {
 public:
  explicit Voxelizer(const VoxelGrid<T>& grid) : grid_(grid) {}

  // The first points of each voxel. Voxels come in the order of their first points.
  absl::StatusOr<Voxels<T>> Capped(const Points<T>& points, const VoxelCaps& caps);
  // The mean of every column over each voxel's points. Voxels ascend by x, then y, then z.
  absl::StatusOr<Voxels<T>> Mean(const Points<T>& points);

 private:
  struct Placed {
    GridCell cell;
    int32_t point;
  };

  // Fills `first_points_`, `cells_` and `voxel_of_point_`, and returns how many points are outside.
  int64_t Assign(const Points<T>& points, int64_t max_voxels);
  // Keeps only these voxels, which ascend.
  void Renumber(std::span<const int32_t> voxels);
  void GatherCells();
  // Each voxel's first point, which is quicker than Store.
  void GatherPoints(const Points<T>& points);
  void Store(const Points<T>& points, int64_t voxels, int32_t max_points);
  void PadWithMeans();
  // Fills `sorted_` with the points that are inside, by a stable radix sort.
  void SortByCell(const Points<T>& points);

  VoxelGrid<T> grid_;
  FirstPoints finder_;
  std::vector<int32_t> voxel_of_point_;
  std::vector<int32_t> new_numbers_;
  // By voxel.
  std::vector<int32_t> first_points_;
  std::vector<GridCell> cells_;
  std::vector<int32_t> counts_;
  // [voxels, columns]: means, or first points.
  std::vector<T> rows_;

  // [voxels, max_points_, columns_]. Most slots are padding, so rather than clear them all, each
  // call clears only those that `written_` says an earlier one has left.
  std::vector<T> slots_;
  std::vector<int32_t> written_;
  int32_t max_points_ = 0;
  int64_t columns_ = 0;

  std::vector<Placed> sorted_;
  std::vector<Placed> unsorted_;
};

}  // namespace shardline
