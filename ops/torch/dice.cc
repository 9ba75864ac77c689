#include "ops/torch/dice.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <vector>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Tensor Like(const char* operation, const Tensor& logits, const Tensor& other) {
  TORCH_CHECK(other.sizes() == logits.sizes(), operation, ": expected tensors of one shape, got ",
              logits.sizes(), " and ", other.sizes());
  return other.to(logits.scalar_type()).contiguous();
}

struct Coefficients : torch::autograd::Function<Coefficients> {
  static Tensor forward(AutogradContext* context, const Tensor& logits, const Tensor& targets,
                        const Tensor& selected) {
    const OnDevice kernels("dice", {logits, targets, selected});
    const Tensor sums = logits.new_empty({logits.size(0), logits.size(1), 2}, at::kDouble);
    kernels->SumDice({logits, targets, selected, sums});
    context->save_for_backward({logits, targets, selected, sums});
    return sums.select(2, 0).mul(2).div(sums.select(2, 1)).to(logits.scalar_type());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), "dice has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor result = saved[0].new_empty(saved[0].sizes());
    OnDevice("dice", result)
        ->DiceBackward({saved[0], saved[1], saved[2], saved[3]}, gradients[0].contiguous(), result);
    return {result, Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SelectHardExamples(const Tensor& logits, const Tensor& text, const Tensor& mask) {
  constexpr const char* kName = "select_hard_examples";
  const OnDevice kernels(kName, {logits, text, mask});
  TORCH_CHECK(logits.dim() == 3, kName, ": expected [images, height, width], got ", logits.sizes());
  const Tensor scores = Widen(logits.detach()).contiguous();
  Tensor selected = scores.new_empty(scores.sizes(), at::kBool);
  kernels->SelectHardExamples(scores, Like(kName, scores, text), Like(kName, scores, mask),
                              selected);
  return selected;
}

Tensor Dice(const Tensor& logits, const Tensor& targets, const Tensor& selected) {
  TORCH_CHECK(logits.dim() == 4, "dice: expected [images, maps, height, width], got ",
              logits.sizes());
  const std::vector<int64_t> shape = {logits.size(0), logits.size(2), logits.size(3)};
  TORCH_CHECK(selected.scalar_type() == at::kBool && selected.sizes() == shape,
              "dice: expected a selection ", at::IntArrayRef(shape), " of bool, got ",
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
