#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "ops/sparse/site_family.h"
#include "ops/sparse/site_set_cpu.h"
#include "ops/torch/dispatch.h"
#include "ops/torch/gathered_product.h"
#include "ops/torch/kernels.h"
#include "ops/torch/map_handle.h"
#include "ops/torch/support.h"
#include "shardline/torch/sparse_tensor.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "sparse convolution";

// `weight` is [offsets, in_channels, out_channels], and `rows` are those that the map leads to.
Tensor Forward(const Tensor& input, const Tensor& weight, const Tensor& handle, c10::SymInt rows) {
  TORCH_CHECK(input.dim() == 2 && weight.dim() == 3 && input.sym_size(1) == weight.sym_size(1) &&
                  input.scalar_type() == weight.scalar_type(),
              kName, ": the input ", input.toString(), input.sym_sizes(),
              " does not suit the weight ", weight.toString(), weight.sym_sizes());
  CheckOneDevice(kName, {input, weight});
  Tensor output = input.new_empty_symint({std::move(rows), weight.sym_size(2)});
  if (input.is_meta()) return output;
  const OnDevice kernels(kName, input);
  const KernelMap map = MapOf(handle, input.device());
  TORCH_CHECK(map.forward->from_rows == input.size(0) && map.forward->to_rows == output.size(0) &&
                  map.forward->volume == weight.size(0),
              kName, ": the kernel map is for other sizes");
  kernels->Convolve(map, input.contiguous(), weight.contiguous(), output);
  return output;
}

// The gradient of the weight, or else of the input.
Tensor Backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                const Tensor& handle, bool of_weight) {
  Tensor result = input.new_empty_symint((of_weight ? weight : input).sym_sizes());
  if (input.is_meta()) return result;
  const OnDevice kernels(kName, gradient);
  const KernelMap map = MapOf(handle, input.device());
  if (of_weight) {
    kernels->WeightGradient(map, input.contiguous(), gradient.contiguous(), result);
  } else {
    kernels->InputGradient(map, gradient.contiguous(), weight.contiguous(), result);
  }
  return result;
}

struct Convolve : torch::autograd::Function<Convolve> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& weight,
                        const Tensor& handle, c10::SymInt rows) {
    context->save_for_backward({input, weight});
    // Not with those, as a hook might swap it for a copy.
    context->saved_data["map"] = handle;
    return Dispatched<Forward>::Call(input, weight, handle, std::move(rows));
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(), kName, " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor gradient = gradients[0].contiguous();
    variable_list results(4);
    for (const int i : {0, 1}) {
      if (!context->needs_input_grad(i)) continue;
      results[i] = Dispatched<Backward>::Call(gradient, saved[0], saved[1],
                                              context->saved_data["map"].toTensor(), i == 1);
    }
    return results;
  }
};

Tensor ConvolveByMap(const Tensor& input, const Tensor& weight, const Tensor& handle,
                     c10::SymInt rows) {
  return Convolve::apply(input.contiguous(), weight.contiguous(), handle, std::move(rows));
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
  return input.With(
      ConvolveByMap(input.features().to(type), weight.to(type).reshape({volume, channels, -1}),
                    MakeHandle(link.map, weight.device()), link.map.forward->to_rows),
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
  const Tensor handle = MakeHandle(GatherMap(rows, input.size(0)), at::kCPU);
  return ConvolveByMap(input, weight.unsqueeze(0), handle, std::ssize(rows));
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  Dispatched<Forward>::Define(
      library, "_sparse_conv(Tensor input, Tensor weight, Tensor map, SymInt rows) -> Tensor");
  Dispatched<Backward>::Define(library,
                               "_sparse_conv_backward(Tensor gradient, Tensor input, Tensor "
                               "weight, Tensor map, bool of_weight) -> Tensor");
  library.def("sparse_conv(Tensor input, Tensor weight, Tensor map, SymInt rows) -> Tensor",
              ConvolveByMap);
}

}  // namespace shardline::ops
