#include <c10/cuda/CUDAStream.h>

#include "ops/torch/kernels.h"

namespace shardline::ops {

const Gpus* LinkedGpus() {
  static const Gpus gpus(c10::kCUDA, *ShardlineCuda(),
                         []() -> void* { return c10::cuda::getCurrentCUDAStream().stream(); });
  return &gpus;
}

}  // namespace shardline::ops
