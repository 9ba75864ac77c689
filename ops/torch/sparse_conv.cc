#include <ATen/Dispatch.h>
#include <ATen/ops/empty.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "ops/sparse/convolution.h"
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

// A large result is fresh memory, which huge pages bring in with one fault for each 512 small ones.
Tensor EmptyFeatures(int64_t rows, int64_t channels, const Tensor& like) {
  constexpr uintptr_t kHugePage = 2 << 20;
  Tensor features = at::empty({rows, channels}, like.options());
  char* const data = static_cast<char*>(features.data_ptr());
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  if (features.nbytes() >= skipped + kHugePage) {
    madvise(data + skipped, (features.nbytes() - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return features;
}

template <typename T>
SparseConvolution<T> Layer(const KernelMap& map, const Tensor& weight) {
  return {map, weight.size(-2), weight.size(-1), TorchWorkers()};
}

// Its tensors are contiguous and of one type.
struct Convolve : torch::autograd::Function<Convolve> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& weight,
                        const KernelMap& map) {
    context->save_for_backward({input, weight});
    context->saved_data["map"] = c10::IValue::make_capsule(c10::make_intrusive<SavedMap>(map));
    Tensor output = EmptyFeatures(map.forward.to_rows, weight.size(-1), input);
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), kName, [&] {
      Layer<scalar_t>(map, weight)
          .Forward(input.const_data_ptr<scalar_t>(), weight.const_data_ptr<scalar_t>(),
                   output.data_ptr<scalar_t>());
    });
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
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), kName, [&] {
      const auto layer = Layer<scalar_t>(map, weight);
      const auto* dy = gradient.const_data_ptr<scalar_t>();
      if (context->needs_input_grad(0)) {
        results[0] = EmptyFeatures(input.size(0), input.size(1), input);
        layer.InputGradient(dy, weight.const_data_ptr<scalar_t>(), results[0].data_ptr<scalar_t>());
      }
      if (context->needs_input_grad(1)) {
        results[1] = at::empty(weight.sizes(), weight.options());
        layer.WeightGradient(input.const_data_ptr<scalar_t>(), dy, results[1].data_ptr<scalar_t>());
      }
    });
    return results;
  }
};

SparseTensor Apply(const SparseTensor& input, const Tensor& weight, SiteFamily::Result result) {
  const SiteFamily::Link& link = *ValueOrThrow(kName, std::move(result));
  const int64_t volume = std::ssize(link.map.forward.by_offset);
  const int64_t channels = input.features().size(1);
  TORCH_CHECK(
      ((weight.dim() == 3 && weight.size(0) == volume) || (weight.dim() == 2 && volume == 1)) &&
          weight.size(-2) == channels && weight.numel() > 0 && weight.is_cpu(),
      kName, ": expected a weight of [", volume, ", ", channels, ", out_channels] on the CPU, got ",
      weight.sizes(), " on ", weight.device());
  const Tensor features = input.features().to(weight.scalar_type()).contiguous();
  return {Convolve::apply(features, weight.contiguous(), link.map), input.family(), *link.output};
}

}  // namespace

SparseTensor Conv(const SparseTensor& input, const Tensor& weight, const Window& window) {
  return Apply(input, weight, input.family()->Convolution(input.sites(), window));
}

SparseTensor ConvTranspose(const SparseTensor& input, const Tensor& weight, const Window& window,
                           bool generative) {
  return Apply(input, weight, input.family()->Transposed(input.sites(), window, generative));
}

SparseTensor RegularConv(const SparseTensor& input, const Tensor& weight, const Window& window,
                         Triple padding) {
  return Apply(input, weight, input.family()->Regular(input.sites(), window, padding));
}

SparseTensor InverseConv(const SparseTensor& input, const Tensor& weight, Triple size) {
  return Apply(input, weight, input.family()->Inverse(input.sites(), size));
}

}  // namespace shardline::ops
