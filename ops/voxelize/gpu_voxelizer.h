// Voxelizer and Quantizer on the current GPU, for points and results that are on the host.
#pragma once

#include <array>
#include <memory>
#include <tuple>

#include "ops/voxelize/quantize.h"
#include "ops/voxelize/voxelize.h"

namespace shardline {

// Each call overwrites the results of the one before.
template <typename T>
class GpuVoxelizer {
 public:
  virtual ~GpuVoxelizer() = default;

  virtual absl::StatusOr<Voxels<T>> Capped(const VoxelGrid<T>& grid, const Points<T>& points,
                                           const VoxelCaps& caps) = 0;
  virtual absl::StatusOr<Voxels<T>> Mean(const VoxelGrid<T>& grid, const Points<T>& points) = 0;
  virtual absl::StatusOr<Quantized> Quantize(const Points<T>& points,
                                             std::array<double, 3> size) = 0;
};

namespace cuda {
class Stream;
}  // namespace cuda

using GpuVoxelizers =
    std::tuple<std::unique_ptr<GpuVoxelizer<float>>, std::unique_ptr<GpuVoxelizer<double>>>;

// `stream` must outlive them.
GpuVoxelizers MakeGpuVoxelizers(const cuda::Stream& stream);

}  // namespace shardline
