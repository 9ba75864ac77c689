#include "ops/torch/segment.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

enum class Reduction { kMean, kMax };

template <Reduction kReduction>
struct Reduce : torch::autograd::Function<Reduce<kReduction>> {
  static constexpr const char* kName =
      kReduction == Reduction::kMean ? "segment_mean" : "segment_max";

  static Tensor forward(AutogradContext* context, const Tensor& input, const Tensor& sources,
                        const Tensor& offsets) {
    const OnDevice kernels(kName, {input, sources, offsets});
    TORCH_CHECK(input.dim() == 2, kName, ": expected a matrix, got ", input.sizes());
    for (const Tensor& index : {sources, offsets}) {
      TORCH_CHECK(index.dim() == 1 && index.scalar_type() == at::kLong, kName,
                  ": expected int64 vectors, got ", index.toString(), index.sizes());
    }
    TORCH_CHECK(offsets.numel() > 0, kName, ": expected at least one offset");
    const SegmentTensors segments{sources.contiguous(), offsets.contiguous()};
    const absl::Status valid = kernels->Validate(segments, input.size(0));
    TORCH_CHECK(valid.ok(), kName, ": ", valid.message());

    Tensor output = input.new_empty({offsets.numel() - 1, input.size(1)});
    Tensor winners;
    if constexpr (kReduction == Reduction::kMax) {
      winners = output.new_empty(output.sizes(), input.element_size() == 4 ? at::kInt : at::kLong);
    }
    kernels->Reduce(segments, input.contiguous(), output, winners);
    context->save_for_backward({segments.sources, segments.offsets, winners});
    context->saved_data["rows"] = input.size(0);
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor gradient = gradients[0].contiguous();
    const Tensor result =
        gradient.new_empty({context->saved_data["rows"].toInt(), gradient.size(1)});
    OnDevice(kName, gradient)->ReduceBackward({saved[0], saved[1]}, gradient, saved[2], result);
    return {result, Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SegmentMean(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<Reduction::kMean>::apply(Widen(input), sources, offsets);
}

Tensor SegmentMax(const Tensor& input, const Tensor& sources, const Tensor& offsets) {
  return Reduce<Reduction::kMax>::apply(Widen(input), sources, offsets);
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  library.def("segment_mean(Tensor input, Tensor sources, Tensor offsets) -> Tensor", SegmentMean);
  library.def("segment_max(Tensor input, Tensor sources, Tensor offsets) -> Tensor", SegmentMax);
}

}  // namespace shardline::ops
