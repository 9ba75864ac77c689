// The arithmetic of every sparse convolution, given its kernel map. T is float or double.
//
// Rows are gathered, multiplied and added in one pass, so nothing the size of the features is ever
// stored beside them. Sums are taken in an order that the map alone decides.
#pragma once

#include <cstdint>

#include "ops/sparse/site_set_cpu.h"
#include "ops/workers.h"

namespace shardline {

// A weight is [offsets, in_channels, out_channels], and features have a row for each site.
template <typename T>
struct SparseConvolution {
  // output[o] = Σ input[i] · weight[k], over the pairs (i, o) of each offset k.
  void Forward(const T* input, const T* weight, T* output) const;
  void InputGradient(const T* output_gradient, const T* weight, T* input_gradient) const;
  void WeightGradient(const T* input, const T* output_gradient, T* weight_gradient) const;

  const KernelMap& map;
  // Both at least 1.
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  Workers workers;
};

}  // namespace shardline
