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

// `weight` is [offsets, in_channels, out_channels].
bool IsFused(const Kernels& kernels, const Tensor& weight) {
  return weight.is_cpu() || (!c10::isReducedFloatingType(weight.scalar_type()) &&
                             kernels.Fuses(weight.size(1), weight.size(2)));
}

// Calls `visit(k, from, to)` with the pairs of each offset that has any.
template <typename Visit>
void ForOffsets(const PairViews& pairs, at::Device device, Visit visit) {
  const Tensor from = TensorOf(pairs.from, device);
  const Tensor to = TensorOf(pairs.to, device);
  for (int64_t k = 0; k + 1 < std::ssize(pairs.starts); ++k) {
    const int64_t begin = pairs.starts[k];
    const int64_t end = pairs.starts[k + 1];
    if (begin < end) visit(k, from.slice(0, begin, end), to.slice(0, begin, end));
  }
}

// One offset at a time, so that no row is added to twice at once. 16-bit products are summed in 32.
Tensor GatherMultiplyScatter(const Kernels& kernels, const Routes& routes, const Tensor& input,
                             const Tensor& weight) {
  const Tensor sums = Widen(input.new_zeros({routes.to_rows, weight.size(2)}));
  ForOffsets(kernels.PairsOf(routes), input.device(),
             [&](int64_t k, const Tensor& from, const Tensor& to) {
               const Tensor products =
                   Widen(input.index_select(0, from).mm(weight[k])).contiguous();
               kernels.AddRows(ViewOf(products), ViewOf(to), ViewOf(sums));
             });
  return sums.to(input.scalar_type());
}

Tensor InputGradient(const Kernels& kernels, const KernelMap& map, const Tensor& gradient,
                     const Tensor& weight) {
  if (!IsFused(kernels, weight))
    return GatherMultiplyScatter(kernels, *map.backward, gradient, weight.mT());
  Tensor result = gradient.new_empty({map.backward->to_rows, weight.size(1)});
  kernels.InputGradient(map, ViewOf(gradient), ViewOf(weight), ViewOf(result));
  return result;
}

Tensor WeightGradient(const Kernels& kernels, const KernelMap& map, const Tensor& gradient,
                      const Tensor& input, const Tensor& weight) {
  Tensor result = weight.new_empty(weight.sizes());
  if (IsFused(kernels, weight)) {
    kernels.WeightGradient(map, ViewOf(input), ViewOf(gradient), ViewOf(result));
    return result;
  }
  result.zero_();
  ForOffsets(kernels.PairsOf(*map.forward), input.device(),
             [&](int64_t k, const Tensor& from, const Tensor& to) {
               result[k].copy_(input.index_select(0, from).t().mm(gradient.index_select(0, to)));
             });
  return result;
}

struct Convolve : torch::autograd::Function<Convolve> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& weight,
                        const KernelMap& map) {
    context->save_for_backward({input, weight});
    context->saved_data["map"] = c10::IValue::make_capsule(c10::make_intrusive<HeldMap>(map));
    const OnDevice kernels(kName, input);
    if (!IsFused(*kernels, weight))
      return GatherMultiplyScatter(*kernels, *map.forward, input, weight);
    Tensor output = input.new_empty({map.forward->to_rows, weight.size(2)});
    kernels->Convolve(map, FloatViewOf(kName, input), ViewOf(weight), ViewOf(output));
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
    if (context->needs_input_grad(0)) results[0] = InputGradient(*kernels, map, gradient, saved[1]);
    if (context->needs_input_grad(1))
      results[1] = WeightGradient(*kernels, map, gradient, saved[0], saved[1]);
    return results;
  }
};

Tensor ConvolveByMap(const Tensor& input, const Tensor& weight, const KernelMap& map) {
  TORCH_CHECK(input.dim() == 2 && input.size(1) == weight.size(1) &&
                  input.scalar_type() == weight.scalar_type(),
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
  const at::ScalarType type = ComputingType(weight);
  return input.With(ConvolveByMap(input.features().to(type),
                                  weight.to(type).reshape({volume, channels, -1}), link.map),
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
