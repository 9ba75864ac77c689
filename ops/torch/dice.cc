#include "ops/torch/dice.h"

#include <ATen/Dispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <span>
#include <vector>

#include "ops/dice/dice.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The last two dimensions of a contiguous tensor, at an index over all the others.
template <typename T>
std::span<T> Map(const Tensor& maps, int64_t index) {
  const size_t pixels = maps.size(-2) * maps.size(-1);
  return {static_cast<T*>(maps.data_ptr()) + index * pixels, pixels};
}

Tensor Like(const char* operation, const Tensor& logits, const Tensor& other) {
  TORCH_CHECK(logits.is_cpu() && other.is_cpu() && other.sizes() == logits.sizes(), operation,
              ": expected tensors of one shape on the CPU, got ", logits.sizes(), " on ",
              logits.device(), " and ", other.sizes(), " on ", other.device());
  return other.to(logits.scalar_type()).contiguous();
}

struct SavedSums : torch::CustomClassHolder {
  std::vector<DiceSums> of_map;
};

struct Coefficients : torch::autograd::Function<Coefficients> {
  static Tensor forward(AutogradContext* context, const Tensor& logits, const Tensor& targets,
                        const Tensor& selected) {
    Tensor result = logits.new_empty({logits.size(0), logits.size(1)});
    const auto sums = c10::make_intrusive<SavedSums>();
    sums->of_map.resize(result.numel());
    AT_DISPATCH_FLOATING_TYPES(logits.scalar_type(), "dice", [&] {
      using T = const scalar_t;
      TorchWorkers().run(result.numel(), [&](int64_t i) {
        sums->of_map[i] = SumDice(Map<T>(logits, i), Map<T>(targets, i),
                                  Map<const bool>(selected, i / logits.size(1)));
        result.data_ptr<scalar_t>()[i] = sums->of_map[i].Coefficient();
      });
    });
    context->save_for_backward({logits, targets, selected});
    context->saved_data["sums"] = c10::IValue::make_capsule(sums);
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), "dice has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const auto capsule = context->saved_data["sums"].toCapsule();
    const std::vector<DiceSums>& sums = static_cast<const SavedSums&>(*capsule).of_map;
    const Tensor& logits = saved[0];
    const Tensor scales = gradients[0].contiguous();
    const Tensor result = logits.new_empty(logits.sizes());
    AT_DISPATCH_FLOATING_TYPES(logits.scalar_type(), "dice", [&] {
      using T = const scalar_t;
      TorchWorkers().run(scales.numel(), [&](int64_t i) {
        DiceBackward(Map<T>(logits, i), Map<T>(saved[1], i),
                     Map<const bool>(saved[2], i / logits.size(1)), sums[i],
                     scales.const_data_ptr<scalar_t>()[i], Map<scalar_t>(result, i));
      });
    });
    return {result, Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SelectHardExamples(const Tensor& logits, const Tensor& text, const Tensor& mask) {
  constexpr const char* kName = "select_hard_examples";
  TORCH_CHECK(logits.dim() == 3, kName, ": expected [images, height, width], got ", logits.sizes());
  const Tensor scores = Widen(logits.detach()).contiguous();
  const Tensor own_text = Like(kName, scores, text);
  const Tensor own_mask = Like(kName, scores, mask);
  Tensor selected = scores.new_empty(scores.sizes(), at::kBool);
  AT_DISPATCH_FLOATING_TYPES(scores.scalar_type(), kName, [&] {
    using T = const scalar_t;
    TorchWorkers().run(scores.size(0), [&](int64_t i) {
      shardline::SelectHardExamples(Map<T>(scores, i), Map<T>(own_text, i), Map<T>(own_mask, i),
                                    Map<bool>(selected, i));
    });
  });
  return selected;
}

Tensor Dice(const Tensor& logits, const Tensor& targets, const Tensor& selected) {
  TORCH_CHECK(logits.dim() == 4, "dice: expected [images, maps, height, width], got ",
              logits.sizes());
  const std::vector<int64_t> shape = {logits.size(0), logits.size(2), logits.size(3)};
  TORCH_CHECK(selected.is_cpu() && selected.scalar_type() == at::kBool && selected.sizes() == shape,
              "dice: expected a selection ", at::IntArrayRef(shape), " of bool on the CPU, got ",
              selected.toString(), selected.sizes());
  const Tensor scores = Widen(logits).contiguous();
  return Coefficients::apply(scores, Like("dice", scores, targets.detach()), selected.contiguous());
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  library.def("select_hard_examples(Tensor logits, Tensor text, Tensor mask) -> Tensor",
              SelectHardExamples);
  library.def("dice(Tensor logits, Tensor targets, Tensor selected) -> Tensor", Dice);
}

}  // namespace shardline::ops
