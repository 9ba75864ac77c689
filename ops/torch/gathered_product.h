#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

namespace shardline::ops {

// input[rows] · weight on the CPU, as a sparse convolution, which reads the rows where they are.
// They must be distinct rows of `input`.
at::Tensor GatheredProduct(const at::Tensor& input, std::span<const int64_t> rows,
                           const at::Tensor& weight);

}  // namespace shardline::ops
