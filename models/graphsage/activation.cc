#include "models/graphsage/activation.h"

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>

#include "ops/torch/support.h"

namespace shardline::graphsage {
namespace {

using at::Tensor;
using ops::Data;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr double kNormEpsilon = 1e-12;
// Fewer would not repay waking a thread.
constexpr int64_t kRowsPerThread = 128;

// `halves` are the two inputs or their gradients, each of `width` columns.
template <typename T>
struct Rows {
  void Forward(int64_t row, const T* bias) const {
    T* const y = output + row * 2 * width;
    T squares = 0;
    for (const int side : {0, 1}) {
      const T* const x = halves[side] + row * width;
      const int64_t first = side * width;
#pragma omp simd reduction(+ : squares)
      for (int64_t c = 0; c < width; ++c) {
        const T sum = x[c] + bias[first + c];
        const T kept = sum < 0 ? 0 : sum;
        y[first + c] = kept;
        squares += kept * kept;
      }
    }
    const T scale = scales[row] = 1 / std::sqrt(squares + T{kNormEpsilon});
#pragma omp simd
    for (int64_t c = 0; c < 2 * width; ++c) y[c] *= scale;
  }

  void Backward(int64_t row, const T* gradients) const {
    const T* const y = output + row * 2 * width;
    const T* const dy = gradients + row * 2 * width;
    const T scale = scales[row];
    T along = 0;
#pragma omp simd reduction(+ : along)
    for (int64_t c = 0; c < 2 * width; ++c) along += y[c] * dy[c];
    for (const int side : {0, 1}) {
      T* const dx = halves[side] + row * width;
      const int64_t first = side * width;
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) {
        dx[c] = (y[first + c] > 0 ? scale : 0) * (dy[first + c] - along * y[first + c]);
      }
    }
  }

  std::array<T*, 2> halves;
  T* output;
  T* scales;
  int64_t width;
};

// Calls `work(rows, row, extra)` for each row.
template <typename Work>
void ForEachRow(const Tensor& left, const Tensor& right, const Tensor& output, const Tensor& scales,
                const Tensor& extra, Work work) {
  AT_DISPATCH_FLOATING_TYPES(output.scalar_type(), "graphsage", [&] {
    using T = scalar_t;
    const Rows<T> rows{
        {Data<T>(left), Data<T>(right)}, Data<T>(output), Data<T>(scales), left.size(1)};
    const T* const values = Data<T>(extra);
    at::parallel_for(0, output.size(0), kRowsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) work(rows, row, values);
    });
  });
}

// One pass over memory each way, where LibTorch's operators take a dozen.
struct Fused : torch::autograd::Function<Fused> {
  static Tensor forward(AutogradContext* context, const Tensor& left, const Tensor& right,
                        const Tensor& bias) {
    const Tensor output = left.new_empty({left.size(0), 2 * left.size(1)});
    const Tensor scales = left.new_empty({left.size(0)});
    ForEachRow(left, right, output, scales, bias,
               [](const auto& rows, int64_t row, const auto* all) { rows.Forward(row, all); });
    context->save_for_backward({output, scales});
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& output = saved[0];
    const Tensor halves = output.new_empty({2, output.size(0), output.size(1) / 2});
    ForEachRow(halves[0], halves[1], output, saved[1], gradients[0].contiguous(),
               [](const auto& rows, int64_t row, const auto* all) { rows.Backward(row, all); });
    return {halves[0], halves[1], halves.sum(1).flatten()};
  }
};

}  // namespace

Tensor Activate(const Tensor& left, const Tensor& right, const Tensor& bias) {
  if (left.is_cpu() && left.dtype() == bias.dtype() && right.dtype() == bias.dtype()) {
    return Fused::apply(left.contiguous(), right.contiguous(), bias.contiguous());
  }
  const Tensor z = (at::cat({left, right}, 1) + bias).relu_();
  return z * (z.square().sum(1, /*keepdim=*/true) + kNormEpsilon).rsqrt();
}

}  // namespace shardline::graphsage
