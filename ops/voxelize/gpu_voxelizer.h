// Voxelizer and Quantizer on the current GPU, for points and results that are on the host.
#pragma once

#include <array>
#include <memory>

#include "ops/voxelize/quantize.h"
#include "ops/voxelize/voxelize.h"

namespace shardline {

// Each call overwrites the results of the one before.
template <typename T>
class GpuVoxelizer {
 public:
  // Null in a program that has no CUDA kernels.
  inline static std::unique_ptr<GpuVoxelizer> (*make)() = nullptr;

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

// Sets `make`. `stream` must outlive all that it makes.
void UseForGpuVoxelizers(const cuda::Stream& stream);

}  // namespace shardline
