#pragma once

#include <memory>

#include "ops/cuda/stream.h"
#include "ops/kernels/kernels.h"

namespace shardline {

// `stream` must outlive the result, and all that it makes.
std::unique_ptr<Kernels> MakeCudaKernels(const cuda::Stream& stream);

}  // namespace shardline
