// The CUDA kernels as a library of their own, so that a process without a GPU never loads them.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "ops/cuda/stream.h"
#include "ops/kernels/kernels.h"
#include "ops/voxelize/gpu_voxelizer.h"

namespace shardline {

struct CudaLibrary {
  // Fails with the reason if there is no GPU to use.
  absl::StatusOr<int> (*count)();
  // Fails if the kernels cannot run on that one of them.
  absl::Status (*check)(int index);
  // Makes it the calling thread's current GPU.
  void (*select)(int index);
  // Of the current GPU's memory.
  int64_t (*free_bytes)();
  // As MakeCudaKernels and MakeGpuVoxelizers.
  std::unique_ptr<Kernels> (*kernels)(const cuda::Stream& stream);
  GpuVoxelizers (*voxelizers)(const cuda::Stream& stream);
  // As cuda::PlainStream.
  const cuda::Stream* (*plain_stream)();
};

// What the library exports.
extern "C" const CudaLibrary* ShardlineCuda();

// `file` is looked for beside the core's library. It stays loaded.
absl::StatusOr<const CudaLibrary*> LoadCuda(const char* file = "libshardline_cuda.so");

}  // namespace shardline
