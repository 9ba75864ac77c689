#pragma once

#include <c10/core/DeviceType.h>

namespace shardline::ops {

// Has the .cu files serve tensors of `type`, with LibTorch's allocator. `current_stream` gives the
// cudaStream_t that LibTorch is using on the current device.
void RegisterCudaKernels(c10::DeviceType type, void* (*current_stream)());

}  // namespace shardline::ops
