// convolution.h on a device.
#pragma once

#include <cstdint>
#include <span>

#include "ops/cuda/stream.h"
#include "ops/sparse/site_set_cuda.h"

namespace shardline::cuda {

// Gathers, multiplies and sums in one kernel, through shared memory. It multiplies a tile of rows
// at an offset if any of them has a neighbour there, so wide layers do better to gather only the
// pairs that exist, multiply them with cuBLAS, and call AddRows.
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

// sums[to[i]] += rows[i]. No row may be in `to` twice.
template <typename T>
void AddRows(const Stream& stream, const T* rows, std::span<const int32_t> to, int64_t channels,
             T* sums);

}  // namespace shardline::cuda
