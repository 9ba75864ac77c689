// Sparse convolution on a GPU, as matrix products whose rows are gathered on their way into shared
// memory. Nothing the size of the features is stored beside them, and there are no atomics: the
// map and the shapes alone decide the order of each sum.
#pragma once

#include <cstdint>

#include "ops/cuda/stream.h"
#include "ops/kernels/view.h"
#include "ops/sparse/routes_cuda.h"

namespace shardline::cuda {

// As SparseConvolution. The features and their gradients are all float16, bfloat16 or float32. The
// weight and its gradient have the same type, or float32. Sums are float32.
//
// 16-bit features are multiplied on the tensor cores. Each call is two launches and no wait, once
// the map has its tiles and pairs.
struct ImplicitGemm {
  void Forward(const View& input, const View& weight, const View& output) const;
  void InputGradient(const View& output_gradient, const View& weight,
                     const View& input_gradient) const;
  void WeightGradient(const View& input, const View& output_gradient,
                      const View& weight_gradient) const;

  const Stream& stream;
  const KernelMap& map;
  ConvolutionOptions options;
  // To fill a large GPU. With fewer, blocks are made narrower.
  int64_t enough_blocks = 256;
};

}  // namespace shardline::cuda
