#include "worker/torch/batch_norm.h"

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

namespace shardline {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// What the two passes share.
struct Moments : torch::CustomClassHolder {
  // `values` is contiguous, of doubles, and on the host.
  void SumOverTrainers(const Tensor& values) const {
    if (!sum) return;
    const absl::Status status =
        sum({values.data_ptr<double>(), static_cast<size_t>(values.numel())});
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  }

  BatchNorm::Summer sum;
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
  const int64_t channels = x.size(1);
  const Tensor sums = at::zeros({2 * channels + 1}, at::kDouble);
  if (const int64_t count = x.numel() / channels; count > 0) {
    auto [variance, mean] = at::var_mean(x, AllButChannels(x), /*unbiased=*/false);
    mean = mean.to(at::kDouble);
    sums.copy_(at::cat({mean, variance + mean.square(), mean.new_ones({1})}) * count);
  }
  moments.SumOverTrainers(sums);
  moments.count = sums[-1].item<double>();
  sums.div_(std::max(moments.count, 1.0));
  const Tensor mean = sums.slice(0, 0, channels);
  moments.mean = mean.to(x.options());
  moments.variance = (sums.slice(0, channels, -1) - mean.square()).clamp_min(0).to(x.options());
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

    const Tensor means = at::stack({bias_gradient, weight_gradient}).to(at::kCPU, at::kDouble);
    moments.SumOverTrainers(means);
    means.div_(std::max(moments.count, 1.0));
    const Tensor dx = normal.mul_(ByChannel(-means[1], x)).sub_(ByChannel(means[0], x)).add_(dy);
    return {dx.mul_(ByChannel(saved[1] * scale, x)), weight_gradient, bias_gradient, Tensor()};
  }
};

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
  if (is_training() && (sum_ || x.numel() <= x.size(1))) return NormalizeJointly(x);
  return at::batch_norm(x, weight_, bias_, running_mean_, running_var_, is_training(), momentum_,
                        epsilon_, /*cudnn_enabled=*/true);
}

Tensor BatchNorm::NormalizeJointly(const Tensor& input) {
  const auto moments = c10::make_intrusive<Moments>();
  moments->sum = sum_;
  moments->epsilon = epsilon_;
  Measure(input.detach(), *moments);
  if (const double count = moments->count; count > 1) {
    running_mean_.lerp_(moments->mean, momentum_);
    running_var_.lerp_(moments->variance * (count / (count - 1)), momentum_);
  }
  return Normalize::apply(input, weight_, bias_, moments);
}

}  // namespace shardline
