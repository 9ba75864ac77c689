#include "ops/torch/segment.h"

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/segment/segment.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Fewer would not repay waking a thread.
constexpr int64_t kFloatsPerThread = 32 << 10;

enum class Reduction { kMean, kMax };

// The tensors must be contiguous.
Segments ViewSegments(const Tensor& sources, const Tensor& offsets, int64_t channels) {
  const auto view = [](const Tensor& vector) {
    return std::span(vector.const_data_ptr<int64_t>(), vector.numel());
  };
  return {view(offsets), view(sources), channels};
}

// Shares out the rows of `output` among LibTorch's threads.
template <typename Kernel>
void ForRows(const Tensor& output, Kernel kernel) {
  const int64_t grain = kFloatsPerThread / std::max<int64_t>(output.size(1), 1) + 1;
  at::parallel_for(0, output.size(0), grain,
                   [&](int64_t begin, int64_t end) { kernel(Range{begin, end}); });
}

template <Reduction kReduction>
struct Reduce : torch::autograd::Function<Reduce<kReduction>> {
  static constexpr const char* kName =
      kReduction == Reduction::kMean ? "segment_mean" : "segment_max";

  static Tensor forward(AutogradContext* context, Tensor input, Tensor sources, Tensor offsets) {
    TORCH_CHECK(input.dim() == 2 && input.is_cpu(), kName, ": expected a matrix on the CPU, got ",
                input.sizes(), " on ", input.device());
    for (const Tensor& index : {sources, offsets}) {
      TORCH_CHECK(index.dim() == 1 && index.scalar_type() == at::kLong && index.is_cpu(), kName,
                  ": expected int64 vectors on the CPU, got ", index.toString(), index.sizes());
    }
    input = input.contiguous();
    sources = sources.contiguous();
    offsets = offsets.contiguous();
    const Segments segments = ViewSegments(sources, offsets, input.size(1));
    const absl::Status valid = segments.Validate(input.size(0));
    TORCH_CHECK(valid.ok(), kName, ": ", valid.message());

    Tensor output = at::empty({segments.count(), segments.channels}, input.options());
    Tensor winners;
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), kName, [&] {
      using Index = Winner<scalar_t>;
      const auto* in = input.const_data_ptr<scalar_t>();
      auto* out = output.data_ptr<scalar_t>();
      if constexpr (kReduction == Reduction::kMean) {
        ForRows(output, [&](Range rows) { shardline::SegmentMean(segments, in, rows, out); });
      } else {
        winners = at::empty(output.sizes(), c10::CppTypeToScalarType<Index>::value);
        auto* won = winners.data_ptr<Index>();
        ForRows(output, [&](Range rows) { shardline::SegmentMax(segments, in, rows, out, won); });
      }
    });
    context->save_for_backward({sources, offsets, winners});
    context->saved_data["rows"] = input.size(0);
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor gradient = gradients[0].contiguous();
    const Segments segments = ViewSegments(saved[0], saved[1], gradient.size(1));
    Tensor result =
        at::empty({context->saved_data["rows"].toInt(), segments.channels}, gradient.options());
    AT_DISPATCH_FLOATING_TYPES(gradient.scalar_type(), kName, [&] {
      const auto* in = gradient.const_data_ptr<scalar_t>();
      auto* out = result.data_ptr<scalar_t>();
      if constexpr (kReduction == Reduction::kMean) {
        ForRows(result, [&](Range rows) { SegmentMeanBackward(segments, in, rows, out); });
      } else {
        const auto* won = saved[2].const_data_ptr<Winner<scalar_t>>();
        ForRows(result, [&](Range rows) { SegmentMaxBackward(segments, in, won, rows, out); });
      }
    });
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
