#include "ops/torch/boundary_matching.h"

#include <ATen/Dispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <utility>

#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "boundary_match";

struct Matrices : torch::CustomClassHolder {
  explicit Matrices(SparseMatrix matrix)
      : forward(std::move(matrix)), backward(forward.Transposed()) {}

  const SparseMatrix forward;
  const SparseMatrix backward;
};

// `matrix` times each video's rows.
Tensor Multiply(const SparseMatrix& matrix, const Tensor& rows) {
  const Tensor input = rows.contiguous();
  const int64_t channels = input.size(2);
  const int64_t blocks = (channels + kMatchingBlock - 1) / kMatchingBlock;
  Tensor output = input.new_empty({input.size(0), matrix.rows(), channels});
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), kName, [&] {
    TorchWorkers().run(input.size(0) * blocks, [&](int64_t task) {
      const int64_t video = task / blocks;
      MultiplyBlock(matrix, input.const_data_ptr<scalar_t>() + video * matrix.width * channels,
                    channels, task % blocks,
                    output.data_ptr<scalar_t>() + video * matrix.rows() * channels);
    });
  });
  return output;
}

struct Sample : torch::autograd::Function<Sample> {
  static Tensor forward(AutogradContext* context, const Tensor& weighted,
                        const c10::intrusive_ptr<torch::CustomClassHolder>& matrices) {
    context->saved_data["matrices"] = c10::IValue::make_capsule(matrices);
    return Multiply(static_cast<const Matrices&>(*matrices).forward, weighted);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const auto matrices = context->saved_data["matrices"].toCapsule();
    return {Multiply(static_cast<const Matrices&>(*matrices).backward, gradients[0]), Tensor()};
  }
};

void CheckTensors(const Tensor& features, const Tensor& weight) {
  TORCH_CHECK(features.dim() == 3 && weight.dim() == 3 && features.size(1) == weight.size(1) &&
                  features.is_cpu() && weight.is_cpu(),
              kName,
              ": expected [videos, channels, steps] and [outputs, channels, bins] on the CPU, got ",
              features.sizes(), " on ", features.device(), " and ", weight.sizes(), " on ",
              weight.device());
}

// Makes the matrix at each call, which takes some milliseconds.
Tensor MatchOnce(const Tensor& features, const Tensor& weight, int64_t durations,
                 int64_t samples_per_bin, double margin) {
  CheckTensors(features, weight);
  const auto narrow = [](int64_t count) { return c10::checked_convert<int>(count, "int"); };
  const MatchingShape shape{narrow(features.size(2)), narrow(durations), narrow(weight.size(2)),
                            narrow(samples_per_bin), margin};
  return BoundaryMatcher(shape)(features, weight);
}

}  // namespace

BoundaryMatcher::BoundaryMatcher(const MatchingShape& shape)
    : shape_(shape),
      matrices_(c10::make_intrusive<Matrices>(ValueOrThrow(kName, MatchingMatrix(shape)))) {}

Tensor BoundaryMatcher::operator()(const Tensor& features, const Tensor& weight) const {
  CheckTensors(features, weight);
  TORCH_CHECK(features.size(2) == shape_.steps && weight.size(2) == shape_.bins, kName,
              ": expected ", shape_.steps, " steps and ", shape_.bins, " bins, got ",
              features.size(2), " and ", weight.size(2));
  const Tensor weighted = features.transpose(1, 2).matmul(weight.permute({1, 2, 0}).flatten(1));
  return Sample::apply(
      Widen(weighted).view({features.size(0), int64_t{shape_.steps} * shape_.bins, weight.size(0)}),
      matrices_);
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  library.def(
      "boundary_match(Tensor features, Tensor weight, int durations, int samples_per_bin, float "
      "margin) -> Tensor",
      MatchOnce);
}

}  // namespace shardline::ops
