#pragma once

#include <string_view>

#include "ops/kernels/cuda_library.h"

namespace shardline::cli {

// Null for the CPU.
struct GpuToUse {
  const CudaLibrary* library = nullptr;
  const cuda::Stream* stream = nullptr;
};

// By the flag --device. The program with the models and the one without each define it.
absl::StatusOr<GpuToUse> TakeGpu(std::string_view flag);

}  // namespace shardline::cli
