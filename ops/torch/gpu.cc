#include <c10/cuda/CUDAStream.h>

#include "ops/torch/kernels_cuda.h"

namespace shardline::ops {
namespace {

void* CurrentStream() { return c10::cuda::getCurrentCUDAStream().stream(); }

[[maybe_unused]] const bool kRegistered = (RegisterCudaKernels(c10::kCUDA, CurrentStream), true);

}  // namespace
}  // namespace shardline::ops
