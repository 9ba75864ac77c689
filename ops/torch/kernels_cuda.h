#pragma once

#include "ops/torch/kernels.h"

namespace shardline::ops {

// Has the .cu files serve tensors on `gpus`, with LibTorch's allocator. `current_stream` gives the
// cudaStream_t that LibTorch is using on the current device.
Gpus WithCudaKernels(Gpus gpus, void* (*current_stream)());

}  // namespace shardline::ops
