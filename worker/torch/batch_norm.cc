#include "shardline/torch/batch_norm.h"

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <vector>

#include "worker/torch/trainer_sums.h"

namespace shardline {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// What the two passes share.
struct Moments : torch::CustomClassHolder {
  std::weak_ptr<Bridge> bridge;
  double epsilon = 0;
  // Over all trainers.
  double count = 0;
  Tensor mean;
  Tensor variance;
};

std::vector<int64_t> AllButChannels(const Tensor& x) {
  std::vector<int64_t> dimensions = {0};
  for (int64_t d = 2; d < x.dim(); ++d) dimensions.push_back(d);
  return dimensions;
}

// Shapes a value for each channel so that it broadcasts over `x`.
Tensor ByChannel(const Tensor& values, const Tensor& x) {
  std::vector<int64_t> shape(x.dim(), 1);
  shape[1] = x.size(1);
  return values.to(x.options()).view(shape);
}

// Each trainer centres its own values first, and the sums are doubles, so that a mean far from zero
// does not swamp the variance.
void Measure(const Tensor& x, Moments& moments) {
  const int64_t rows = x.numel() / x.size(1);
  moments.count = static_cast<double>(rows);
  Tensor sums = x.new_zeros({2, x.size(1)});
  if (rows > 0) {
    auto [variance, mean] = at::var_mean(x, AllButChannels(x), /*unbiased=*/false);
    mean = mean.to(at::kDouble);
    sums = at::stack({mean, variance + mean.square()}) * rows;
  }
  sums = SumOverTrainers(moments.bridge, sums, {&moments.count, 1}).view({2, -1});
  sums.div_(std::max(moments.count, 1.0));
  moments.mean = sums[0].to(x.options());
  moments.variance = (sums[1] - sums[0].square()).clamp_min(0).to(x.options());
}

struct Normalize : torch::autograd::Function<Normalize> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const c10::intrusive_ptr<Moments>& moments) {
    context->save_for_backward({x, weight});
    context->saved_data["moments"] = c10::IValue::make_capsule(moments);
    if (x.numel() == 0) return at::empty_like(x);
    return at::batch_norm(x, weight, bias, moments->mean, moments->variance, /*training=*/false, 0,
                          moments->epsilon, /*cudnn_enabled=*/false);
  }

  // The gradients of weight and bias are this trainer's own, to be averaged like any other.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto capsule = context->saved_data["moments"].toCapsule();
    const auto& moments = static_cast<const Moments&>(*capsule);
    const variable_list saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor& dy = gradients[0];
    const Tensor scale = (moments.variance + moments.epsilon).rsqrt();
    const Tensor normal = (x - ByChannel(moments.mean, x)).mul_(ByChannel(scale, x));
    const Tensor bias_gradient = dy.sum(AllButChannels(x));
    const Tensor weight_gradient = (dy * normal).sum(AllButChannels(x));

    const Tensor means =
        SumOverTrainers(moments.bridge, at::stack({bias_gradient, weight_gradient}), {})
            .view({2, -1});
    means.div_(std::max(moments.count, 1.0));
    const Tensor dx = normal.mul_(ByChannel(-means[1], x)).sub_(ByChannel(means[0], x)).add_(dy);
    return {dx.mul_(ByChannel(saved[1] * scale, x)), weight_gradient, bias_gradient, Tensor()};
  }
};

// A training pass, over the rows of all trainers if `bridge` is alive.
Tensor NormalizeJointly(const std::weak_ptr<Bridge>& bridge, const Tensor& input,
                        const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                        const Tensor& running_var, double momentum, double epsilon) {
  const auto moments = c10::make_intrusive<Moments>();
  moments->bridge = bridge;
  moments->epsilon = epsilon;
  Measure(input.detach(), *moments);
  if (const double count = moments->count; count > 1) {
    running_mean.lerp_(moments->mean, momentum);
    running_var.lerp_(moments->variance * (count / (count - 1)), momentum);
  }
  return Normalize::apply(input, weight, bias, moments);
}

}  // namespace

BatchNorm::BatchNorm(int64_t channels, double momentum, double epsilon)
    : momentum_(momentum),
      epsilon_(epsilon),
      weight_(register_parameter("weight", at::ones({channels}))),
      bias_(register_parameter("bias", at::zeros({channels}))),
      running_mean_(register_buffer("running_mean", at::zeros({channels}))),
      running_var_(register_buffer("running_var", at::ones({channels}))) {}

Tensor BatchNorm::operator()(const Tensor& input) {
  TORCH_CHECK(input.dim() >= 2 && input.size(1) == weight_.size(0), "batch norm: expected [N, ",
              weight_.size(0), ", ...], got ", input.sizes());
  const Tensor x = input.to(weight_.scalar_type());
  // LibTorch's kernel would take the variance of a single row to be 0 / 0.
  if (is_training() && (!bridge_.expired() || x.numel() <= x.size(1))) {
    return NormalizeJointly(bridge_, x, weight_, bias_, running_mean_, running_var_, momentum_,
                            epsilon_);
  }
  return at::batch_norm(x, weight_, bias_, running_mean_, running_var_, is_training(), momentum_,
                        epsilon_, /*cudnn_enabled=*/true);
}

}  // namespace shardline
