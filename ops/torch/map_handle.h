// A kernel map as an argument that the dispatcher can carry: a number, in a tensor on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/sparse/site_set.h"

namespace shardline::ops {

// The map is kept while the result's memory lives. A copy of that names it, but does not keep it.
at::Tensor MakeHandle(KernelMap map, at::Device device);

// Throws unless `handle` names a map that is kept, and is on `device`.
KernelMap MapOf(const at::Tensor& handle, at::Device device);

}  // namespace shardline::ops
