#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "ops/sparse/site_family.h"
#include "ops/sparse/site_set_cpu.h"
#include "ops/torch/gathered_product.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"
#include "shardline/torch/sparse_tensor.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "sparse convolution";

struct HeldMap : torch::CustomClassHolder, KernelMap {
  explicit HeldMap(KernelMap map) : KernelMap(std::move(map)) {}
};

// TF32 follows LibTorch's setting for matrix products.
ConvolutionOptions OptionsFor(const Tensor& features) {
  return {.tf32 = !features.is_cpu() && at::globalContext().allowTF32CuBLAS()};
}

struct Convolve : torch::autograd::Function<Convolve> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& weight,
                        const KernelMap& map) {
    context->save_for_backward({input, weight});
    context->saved_data["map"] = c10::IValue::make_capsule(c10::make_intrusive<HeldMap>(map));
    const OnDevice kernels(kName, input);
    Tensor output = input.new_empty({map.forward->to_rows, weight.size(2)});
    kernels->Convolve(map, OptionsFor(input),
                      input.is_cpu() ? FloatViewOf(kName, input) : ViewOf(input), ViewOf(weight),
                      ViewOf(output));
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(), kName, " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const auto held = context->saved_data["map"].toCapsule();
    const KernelMap& map = static_cast<const HeldMap&>(*held);
    const Tensor gradient = gradients[0].contiguous();
    const OnDevice kernels(kName, gradient);
    variable_list results(3);
    const Tensor& input = saved[0];
    const Tensor& weight = saved[1];
    if (context->needs_input_grad(0)) {
      results[0] = input.new_empty(input.sizes());
      kernels->InputGradient(map, OptionsFor(input), ViewOf(gradient), ViewOf(weight),
                             ViewOf(results[0]));
    }
    if (context->needs_input_grad(1)) {
      results[1] = weight.new_empty(weight.sizes());
      kernels->WeightGradient(map, OptionsFor(input), ViewOf(input), ViewOf(gradient),
                              ViewOf(results[1]));
    }
    return results;
  }
};

Tensor ConvolveByMap(const Tensor& input, const Tensor& weight, const KernelMap& map) {
  // A GPU's kernels narrow a float32 weight as they read it.
  const bool narrowed =
      weight.scalar_type() == at::kFloat && c10::isReducedFloatingType(input.scalar_type());
  TORCH_CHECK(input.dim() == 2 && input.size(1) == weight.size(1) &&
                  (narrowed || input.scalar_type() == weight.scalar_type()),
              kName, ": the input ", input.toString(), input.sizes(), " does not suit the weight ",
              weight.toString(), weight.sizes());
  return Convolve::apply(input.contiguous(), weight.contiguous(), map);
}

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
  return input.With(ConvolveByMap(input.features().to(ComputingType(weight)),
                                  weight.reshape({volume, channels, -1}), link.map),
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

Tensor GatheredProduct(const Tensor& input, std::span<const int64_t> rows, const Tensor& weight) {
  return ConvolveByMap(input, weight.unsqueeze(0), GatherMap(rows, input.size(0)));
}

}  // namespace shardline::ops
