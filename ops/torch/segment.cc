#include "shardline/torch/segment.h"

#include <torch/csrc/autograd/custom_function.h>

#include <tuple>

#include "ops/torch/dispatch.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

const char* NameOf(bool max) { return max ? "segment_max" : "segment_mean"; }

// Also returns which source each maximum came from. For a mean that has no elements.
std::tuple<Tensor, Tensor> Forward(const Tensor& input, const Tensor& sources,
                                   const Tensor& offsets, bool max) {
  const char* name = NameOf(max);
  CheckOneDevice(name, {input, sources, offsets});
  TORCH_CHECK(input.dim() == 2, name, ": expected a matrix, got ", input.sym_sizes());
  for (const Tensor& index : {sources, offsets}) {
    TORCH_CHECK(index.dim() == 1 && index.scalar_type() == at::kLong, name,
                ": expected int64 vectors, got ", index.toString(), index.sym_sizes());
  }
  TORCH_CHECK(offsets.sym_numel() > 0, name, ": expected at least one offset");
  const c10::SymInt rows = offsets.sym_numel() - 1;
  const Tensor output = input.new_empty_symint({rows, input.sym_size(1)});
  const Tensor winners = input.new_empty_symint({max ? rows : 0, input.sym_size(1)},
                                                input.element_size() == 4 ? at::kInt : at::kLong);
  if (input.is_meta()) return {output, winners};

  const OnDevice kernels(name, input);
  const SegmentTensors segments{sources.contiguous(), offsets.contiguous()};
  const absl::Status valid = kernels->Validate(segments, input.size(0));
  TORCH_CHECK(valid.ok(), name, ": ", valid.message());
  kernels->Reduce(segments, input.contiguous(), output, max ? winners : Tensor());
  return {output, winners};
}

Tensor Backward(const Tensor& gradient, const Tensor& sources, const Tensor& offsets,
                const Tensor& winners, c10::SymInt rows, bool max) {
  Tensor result = gradient.new_empty_symint({std::move(rows), gradient.sym_size(1)});
  if (result.is_meta()) return result;
  OnDevice(NameOf(max), gradient)
      ->ReduceBackward({sources.contiguous(), offsets.contiguous()}, gradient.contiguous(),
                       max ? winners : Tensor(), result);
  return result;
}

template <bool kMax>
struct Reduce : torch::autograd::Function<Reduce<kMax>> {
  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& sources,
                        const Tensor& offsets) {
    const auto [output, winners] = Dispatched<Forward>::Call(input, sources, offsets, kMax);
    context->save_for_backward({sources, offsets, winners});
    context->saved_data["rows"] = input.sym_size(0);
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), NameOf(kMax), " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    return {Dispatched<Backward>::Call(gradients[0], saved[0], saved[1], saved[2],
                                       context->saved_data["rows"].toSymInt(), kMax),
            Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SegmentMean(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<false>::apply(Widen(input), sources, offsets);
}

Tensor SegmentMax(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<true>::apply(Widen(input), sources, offsets);
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  Dispatched<Forward>::Define(
      library,
      "_segment(Tensor input, Tensor sources, Tensor offsets, bool max) -> (Tensor, Tensor)");
  Dispatched<Backward>::Define(library,
                               "_segment_backward(Tensor gradient, Tensor sources, Tensor offsets, "
                               "Tensor winners, SymInt rows, bool max) -> Tensor");
  library.def("segment_mean(Tensor input, Tensor sources, Tensor offsets) -> Tensor", SegmentMean);
  library.def("segment_max(Tensor input, Tensor sources, Tensor offsets) -> Tensor", SegmentMax);
}

}  // namespace shardline::ops
