#include "ops/torch/boundary_matching.h"

#include <torch/csrc/autograd/custom_function.h>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "boundary_match";

// The matching matrix, or its transpose, times each video's rows.
Tensor Multiply(const Tensor& rows, const MatchingShape& shape, bool transposed) {
  const OnDevice kernels(kName, rows);
  const Tensor input = rows.contiguous();
  Tensor output = rows.new_empty(
      {rows.size(0), transposed ? int64_t{shape.steps} * shape.bins : shape.ValidProposals(),
       rows.size(2)});
  const absl::Status done = MultiplyByMatching(*kernels, rows.device().index(), shape, transposed,
                                               FloatViewOf(kName, input), ViewOf(output));
  TORCH_CHECK(done.ok(), kName, ": ", done.message());
  return output;
}

struct HeldShape : torch::CustomClassHolder, MatchingShape {
  explicit HeldShape(const MatchingShape& shape) : MatchingShape(shape) {}
};

struct Sample : torch::autograd::Function<Sample> {
  static Tensor forward(AutogradContext* context, const Tensor& weighted,
                        const MatchingShape& shape) {
    context->saved_data["shape"] = c10::IValue::make_capsule(c10::make_intrusive<HeldShape>(shape));
    return Multiply(weighted, shape, /*transposed=*/false);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const auto shape = context->saved_data["shape"].toCapsule();
    return {Multiply(gradients[0], static_cast<const HeldShape&>(*shape), /*transposed=*/true),
            Tensor()};
  }
};

}  // namespace

Tensor BoundaryMatcher::operator()(const Tensor& features, const Tensor& weight) const {
  const OnDevice device(kName, {features, weight});
  const absl::Status valid = shape_.Validate();
  TORCH_CHECK(valid.ok(), kName, ": ", valid.message());
  TORCH_CHECK(features.dim() == 3 && weight.dim() == 3 && features.size(1) == weight.size(1), kName,
              ": expected [videos, channels, steps] and [outputs, channels, bins], got ",
              features.sizes(), " and ", weight.sizes());
  TORCH_CHECK(features.size(-1) == shape_.steps && weight.size(-1) == shape_.bins, kName,
              ": expected ", shape_.steps, " steps and ", shape_.bins, " bins, got ",
              features.size(-1), " and ", weight.size(-1));
  const Tensor weighted = features.transpose(1, 2).matmul(weight.permute({1, 2, 0}).flatten(1));
  return Sample::apply(
      Widen(weighted).view({features.size(0), int64_t{shape_.steps} * shape_.bins, weight.size(0)}),
      shape_);
}

}  // namespace shardline::ops
