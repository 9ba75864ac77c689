#pragma once

#include "ops/cuda/stream.h"

namespace shardline::cuda {

// The default stream, with cudaMalloc. Null if there is no GPU.
const Stream* PlainStream();

}  // namespace shardline::cuda
