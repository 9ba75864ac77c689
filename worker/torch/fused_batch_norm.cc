// BatchNorm on a matrix, with its residual sum and ReLU.

#include <torch/csrc/autograd/custom_function.h>

#include <optional>

#include "ops/torch/kernels.h"
#include "shardline/torch/batch_norm.h"
#include "worker/torch/trainer_sums.h"

namespace shardline {
namespace {

using at::Tensor;
using ops::ViewOf;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "batch norm";

// All of a pass that has no gradient.
struct Pass : torch::CustomClassHolder {
  // `own` with the other trainers' added.
  Tensor Joint(const Tensor& own, std::span<double> counts) const {
    return bridge.expired() ? own : SumOverTrainers(bridge, own.sum(0), counts).view({1, 2, -1});
  }

  std::weak_ptr<Bridge> bridge;
  bool training = false;
  bool relu = false;
  double momentum = 0;
  double epsilon = 0;
  Tensor running_mean;
  Tensor running_variance;
  // The forward pass sets these, as in Norm.
  double count = 0;
  Tensor moments;
};

Tensor EmptySums(const Tensor& x) {
  return x.new_empty({NormStripes(x.size(0)), 2, x.size(1)}, at::kDouble);
}

struct FusedNorm : torch::autograd::Function<FusedNorm> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const std::optional<Tensor>& residual,
                        const c10::intrusive_ptr<Pass>& pass) {
    const ops::OnDevice kernels(kName, {x, weight, residual.value_or(x)});
    Tensor sums;
    pass->count = static_cast<double>(x.size(0));
    if (pass->training) {
      sums = EmptySums(x);
      kernels->SumMoments(ViewOf(x), ViewOf(sums));
      sums = pass->Joint(sums, {&pass->count, 1});
    }
    pass->moments = weight.new_empty({2, x.size(1)});
    Tensor output = x.new_empty(x.sizes());
    kernels->Normalize(
        {ViewOf(x), ViewOf(weight), ViewOf(pass->moments), ViewOf(output), pass->relu, pass->count},
        {ViewOf(bias), ViewOf(residual.value_or(Tensor())), ViewOf(sums),
         ViewOf(pass->running_mean), ViewOf(pass->running_variance), pass->momentum,
         pass->epsilon});
    context->save_for_backward({x, weight, pass->relu ? output : Tensor()});
    context->saved_data["pass"] = c10::IValue::make_capsule(pass);
    context->saved_data["residual"] = residual.has_value();
    return output;
  }

  // The gradients of weight and bias are this trainer's own, to be averaged like any other.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "fused ", kName, " has no second derivative");
    const auto capsule = context->saved_data["pass"].toCapsule();
    const auto& pass = static_cast<const Pass&>(*capsule);
    const variable_list saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor& weight = saved[1];
    const Tensor gradient = gradients[0].contiguous();
    const ops::OnDevice kernels(kName, x);
    const Norm norm{ViewOf(x),        ViewOf(weight), ViewOf(pass.moments),
                    ViewOf(saved[2]), pass.relu,      pass.count};
    const Tensor own = EmptySums(x);
    kernels->SumNormGradients(norm, ViewOf(gradient), ViewOf(own));
    const Tensor joint = pass.training ? pass.Joint(own, {}) : Tensor();
    variable_list results = {
        x.new_empty(x.sizes()), weight.new_empty(x.size(1)), weight.new_empty(x.size(1)),
        context->saved_data["residual"].toBool() ? x.new_empty(x.sizes()) : Tensor(), Tensor()};
    kernels->NormalizeBackward(
        norm, {ViewOf(gradient), ViewOf(own), ViewOf(joint), ViewOf(results[0]), ViewOf(results[3]),
               ViewOf(results[1]), ViewOf(results[2])});
    return results;
  }
};

}  // namespace

Tensor BatchNorm::operator()(const Tensor& rows, const Then& then) {
  TORCH_CHECK(rows.dim() == 2 && rows.size(1) == weight_.size(0), kName, ": expected [rows, ",
              weight_.size(0), "], got ", rows.sizes());
  TORCH_CHECK(!then.residual.defined() || then.residual.sizes() == rows.sizes(), kName,
              ": expected a residual of ", rows.sizes(), ", got ", then.residual.sizes());
  const at::ScalarType wide = weight_.scalar_type();
  TORCH_CHECK(wide == at::kFloat || wide == at::kDouble, kName,
              ": expected weights of float32 or float64, got a ", weight_.toString());
  const bool narrow =
      !rows.is_cpu() && wide == at::kFloat && c10::isReducedFloatingType(rows.scalar_type());
  const at::ScalarType type = narrow ? rows.scalar_type() : wide;

  const auto pass = c10::make_intrusive<Pass>();
  pass->bridge = bridge_;
  pass->training = is_training();
  pass->relu = then.relu;
  pass->momentum = momentum_;
  pass->epsilon = epsilon_;
  pass->running_mean = running_mean_;
  pass->running_variance = running_var_;
  std::optional<Tensor> residual;
  if (then.residual.defined()) residual = then.residual.to(type).contiguous();
  return FusedNorm::apply(rows.to(type).contiguous(), weight_, bias_, residual, pass);
}

}  // namespace shardline
