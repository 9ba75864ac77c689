// Differentiable reductions over lists of rows, such as the sampled neighbours of nodes. They throw
// on bad arguments.
#pragma once

#include <ATen/core/Tensor.h>

namespace shardline::ops {

// Row s of the result reduces the rows input[sources[offsets[s] : offsets[s + 1]]], and is zero if
// there are none. `input` is a float32 or float64 matrix; the others are int64 vectors.
at::Tensor SegmentMean(const at::Tensor& input, const at::Tensor& sources,
                       const at::Tensor& offsets);
at::Tensor SegmentMax(const at::Tensor& input, const at::Tensor& sources,
                      const at::Tensor& offsets);

}  // namespace shardline::ops
