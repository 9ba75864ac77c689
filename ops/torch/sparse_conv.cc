#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "ops/torch/kernels.h"
#include "ops/torch/sparse_tensor.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "sparse convolution";

struct SavedMap : torch::CustomClassHolder {
  explicit SavedMap(KernelMap map) : map(std::move(map)) {}
  KernelMap map;
};

// Its tensors are contiguous and of one type.
struct Convolve : torch::autograd::Function<Convolve> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& weight,
                        const KernelMap& map) {
    context->save_for_backward({input, weight});
    context->saved_data["map"] = c10::IValue::make_capsule(c10::make_intrusive<SavedMap>(map));
    Tensor output = input.new_empty({map.forward->to_rows, weight.size(2)});
    OnDevice(kName, input)->Convolve(map, input, weight, output);
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(), kName, " has no second derivative");
    const auto capsule = context->saved_data["map"].toCapsule();
    const KernelMap& map = static_cast<const SavedMap&>(*capsule).map;
    const variable_list saved = context->get_saved_variables();
    const Tensor& input = saved[0];
    const Tensor& weight = saved[1];
    const Tensor gradient = gradients[0].contiguous();
    variable_list results(3);
    const OnDevice kernels(kName, gradient);
    if (context->needs_input_grad(0)) {
      results[0] = input.new_empty(input.sizes());
      kernels->InputGradient(map, gradient, weight, results[0]);
    }
    if (context->needs_input_grad(1)) {
      results[1] = weight.new_empty(weight.sizes());
      kernels->WeightGradient(map, input, gradient, results[1]);
    }
    return results;
  }
};

// The CPU has no 16-bit kernels.
at::ScalarType ComputingType(const Tensor& weight) {
  const c10::DeviceType device = weight.device().type();
  const bool narrowed = !weight.is_cpu() && weight.scalar_type() == at::kFloat &&
                        at::autocast::is_autocast_enabled(device);
  return narrowed ? at::autocast::get_autocast_dtype(device) : weight.scalar_type();
}

// `follow(family, sites)` gives the layer's link.
template <typename Follow>
SparseTensor Apply(const SparseTensor& input, const Tensor& weight, Follow follow) {
  const OnDevice device(kName, {input.features(), weight});
  const SiteFamily::Link& link = *ValueOrThrow(kName, follow(*input.family(), input.sites()));
  const int64_t volume = link.map.forward->volume;
  const int64_t channels = input.features().size(1);
  TORCH_CHECK(
      ((weight.dim() == 3 && weight.size(0) == volume) || (weight.dim() == 2 && volume == 1)) &&
          weight.size(-2) == channels && weight.numel() > 0,
      kName, ": expected a weight of [", volume, ", ", channels, ", out_channels], got ",
      weight.sizes());
  const at::ScalarType type = ComputingType(weight);
  return input.With(
      Convolve::apply(input.features().to(type).contiguous(),
                      weight.to(type).contiguous().view({volume, channels, -1}), link.map),
      *link.output);
}

}  // namespace

SparseTensor Conv(const SparseTensor& input, const Tensor& weight, const Window& window) {
  return Apply(input, weight, [&](SiteFamily& family, const Sites& sites) {
    return family.Convolution(sites, window);
  });
}

SparseTensor ConvTranspose(const SparseTensor& input, const Tensor& weight, const Window& window,
                           bool generative) {
  return Apply(input, weight, [&](SiteFamily& family, const Sites& sites) {
    return family.Transposed(sites, window, generative);
  });
}

SparseTensor RegularConv(const SparseTensor& input, const Tensor& weight, const Window& window,
                         Triple padding) {
  return Apply(input, weight, [&](SiteFamily& family, const Sites& sites) {
    return family.Regular(sites, window, padding);
  });
}

SparseTensor InverseConv(const SparseTensor& input, const Tensor& weight, Triple size) {
  return Apply(input, weight,
               [&](SiteFamily& family, const Sites& sites) { return family.Inverse(sites, size); });
}

}  // namespace shardline::ops
