// convolution.h on a device.
#pragma once

#include <cstdint>

#include "ops/cuda/stream.h"
#include "ops/sparse/routes_cuda.h"

namespace shardline::cuda {

// The simple kernel: it multiplies small tiles of rows in their own order, on the ordinary cores.
// It serves float64, and is the reference that ImplicitGemm is checked against on a GPU.
template <typename T>
struct TiledConvolution {
  void Forward(const T* input, const T* weight, T* output) const;
  void InputGradient(const T* output_gradient, const T* weight, T* input_gradient) const;
  void WeightGradient(const T* input, const T* output_gradient, T* weight_gradient) const;

  const Stream& stream;
  const KernelMap& map;
  // Both at least 1.
  int64_t in_channels = 0;
  int64_t out_channels = 0;
};

}  // namespace shardline::cuda
