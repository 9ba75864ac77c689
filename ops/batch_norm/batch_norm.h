// Batch norm over the rows of a matrix, fused with a residual sum and a ReLU:
//
//     output = max(0, (input - mean) / sqrt(variance + epsilon) * weight + bias + residual)
//
// Each pass reads the rows once to sum them and once to write its result. Between the two, a front
// may add other trainers' sums.
//
// Matrices are [rows, channels] of one type, which only on a GPU may have 16 bits. Vectors by
// channel are float32, or float64 if the matrices are. Sums are [stripes, 2, channels] of float64,
// with a part for each stripe of rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/view.h"
#include "ops/workers.h"

namespace shardline {

// How many stripes suit that many rows. Whatever uses sums adds up their stripes first, so there
// are no more than it takes to fill a GPU.
constexpr int64_t NormStripes(int64_t rows) { return std::clamp<int64_t>(rows / 256, 1, 128); }

// What the two passes share.
struct Norm {
  View input;
  View weight;
  // [2, channels]: the mean, and 1 over the standard deviation. The forward pass writes them.
  View moments;
  // The backward pass reads it only if `relu`.
  View output;
  bool relu = false;
  // The rows that the sums are over, on all trainers.
  double count = 0;
};

struct NormForward {
  View bias;
  // May have no data.
  View residual;
  // From SumMoments. Without data, the running statistics are used, and are not changed.
  View sums;
  // May have no data if there are sums.
  View running_mean;
  View running_variance;
  double momentum = 0;
  double epsilon = 0;
};

struct NormBackward {
  View output_gradient;
  // From SumNormGradients, for the gradients of weight and bias.
  View own_sums;
  // Those of all trainers. They have no data if the forward pass used the running statistics.
  View sums;
  View input_gradient;
  // May have no data.
  View residual_gradient;
  View weight_gradient;
  View bias_gradient;
};

// Of the input and of its squares.
void SumMoments(const View& input, const View& sums, Workers workers);
void Normalize(const Norm& norm, const NormForward& pass, Workers workers);
// Of the gradient that passes the ReLU, and of its products with the centred input.
void SumNormGradients(const Norm& norm, const View& output_gradient, const View& sums,
                      Workers workers);
void NormalizeBackward(const Norm& norm, const NormBackward& pass, Workers workers);

}  // namespace shardline
