// voxelize.h on a device. Both functions wait.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "ops/cuda/numbering.h"
#include "ops/cuda/stream.h"
#include "ops/voxelize/voxelize.h"

namespace shardline::cuda {

// As shardline::Voxels.
template <typename T>
struct Voxels {
  Array<T> values;
  Array<Cell<3>> cells;
  Array<int32_t> counts;
  Array<int32_t> voxel_of_point;
  int64_t outside = 0;
};

template <typename T>
absl::StatusOr<Voxels<T>> VoxelizeCapped(const Stream& stream, const VoxelGrid<T>& grid,
                                         const Points<T>& points, const VoxelCaps& caps);

template <typename T>
absl::StatusOr<Voxels<T>> VoxelizeMean(const Stream& stream, const VoxelGrid<T>& grid,
                                       const Points<T>& points);

}  // namespace shardline::cuda
