#include "shardline/torch/segment.h"

#include <torch/csrc/autograd/custom_function.h>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

template <bool kMax>
struct Reduce : torch::autograd::Function<Reduce<kMax>> {
  static constexpr const char* kName = kMax ? "segment_max" : "segment_mean";

  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& sources,
                        const Tensor& offsets) {
    const OnDevice kernels(kName, {input, sources, offsets});
    TORCH_CHECK(input.dim() == 2, kName, ": expected a matrix, got ", input.sizes());
    for (const Tensor& index : {sources, offsets}) {
      TORCH_CHECK(index.dim() == 1 && index.scalar_type() == at::kLong, kName,
                  ": expected int64 vectors, got ", index.toString(), index.sizes());
    }
    TORCH_CHECK(offsets.numel() > 0, kName, ": expected at least one offset");
    const SegmentViews segments{ViewOf(sources), ViewOf(offsets)};
    const absl::Status valid = kernels->Validate(segments, input.size(0));
    TORCH_CHECK(valid.ok(), kName, ": ", valid.message());

    Tensor output = input.new_empty({offsets.numel() - 1, input.size(1)});
    // Which source each maximum came from.
    const Tensor winners =
        kMax ? input.new_empty(output.sizes(), input.element_size() == 4 ? at::kInt : at::kLong)
             : Tensor();
    kernels->Reduce(segments, FloatViewOf(kName, input.contiguous()), ViewOf(output),
                    ViewOf(winners));
    context->save_for_backward({sources, offsets, winners});
    context->saved_data["rows"] = input.size(0);
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor gradient = gradients[0].contiguous();
    const Tensor result =
        gradient.new_empty({context->saved_data["rows"].toInt(), gradient.size(1)});
    OnDevice(kName, gradient)
        ->ReduceBackward({ViewOf(saved[0]), ViewOf(saved[1])}, ViewOf(gradient), ViewOf(saved[2]),
                         ViewOf(result));
    return {result, Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SegmentMean(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<false>::apply(Widen(input), sources.contiguous(), offsets.contiguous());
}

Tensor SegmentMax(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<true>::apply(Widen(input), sources.contiguous(), offsets.contiguous());
}

}  // namespace shardline::ops
