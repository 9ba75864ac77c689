#pragma once

#include <ATen/core/Tensor.h>

namespace shardline::graphsage {

// The end of a layer: puts two matrices of one shape side by side, adds `bias`, applies ReLU, and
// scales each row to a length of 1.
at::Tensor Activate(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias);

}  // namespace shardline::graphsage
