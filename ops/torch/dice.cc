#include "ops/torch/dice.h"

#include <torch/csrc/autograd/custom_function.h>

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
  return other.detach().to(logits.scalar_type()).contiguous();
}

DiceViews ViewsOf(const variable_list& all) {
  return {FloatViewOf("dice", all[0]), ViewOf(all[1]), ViewOf(all[2]), ViewOf(all[3])};
}

struct Coefficients : torch::autograd::Function<Coefficients> {
  static Tensor forward(AutogradContext* context, const Tensor& logits, const Tensor& targets,
                        const Tensor& selected) {
    const Tensor sums = logits.new_empty({logits.size(0), logits.size(1), 2}, at::kDouble);
    const variable_list all = {logits, targets, selected, sums};
    OnDevice("dice", all)->SumDice(ViewsOf(all));
    context->save_for_backward(all);
    return sums.select(2, 0).mul(2).div(sums.select(2, 1)).to(logits.scalar_type());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), "dice has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const Tensor result = saved[0].new_empty(saved[0].sizes());
    OnDevice("dice", result)
        ->DiceBackward(ViewsOf(saved), ViewOf(gradients[0].contiguous()), ViewOf(result));
    return {result, Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SelectHardExamples(const Tensor& logits, const Tensor& text, const Tensor& mask) {
  constexpr const char* kName = "select_hard_examples";
  TORCH_CHECK(logits.dim() == 3, kName, ": expected [images, height, width], got ", logits.sizes());
  const Tensor scores = Widen(logits.detach()).contiguous();
  Tensor selected = scores.new_empty(scores.sizes(), at::kBool);
  OnDevice(kName, {scores, text, mask})
      ->SelectHardExamples(FloatViewOf(kName, scores), ViewOf(Like(kName, scores, text)),
                           ViewOf(Like(kName, scores, mask)), ViewOf(selected));
  return selected;
}

Tensor Dice(const Tensor& logits, const Tensor& targets, const Tensor& selected) {
  TORCH_CHECK(logits.dim() == 4, "dice: expected [images, maps, height, width], got ",
              logits.sizes());
  const std::vector<int64_t> sizes = {logits.size(0), logits.size(2), logits.size(3)};
  const at::IntArrayRef shape = sizes;
  TORCH_CHECK(selected.scalar_type() == at::kBool && selected.sizes() == shape,
              "dice: expected a selection ", shape, " of bool, got ", selected.toString(),
              selected.sizes());
  const Tensor scores = Widen(logits).contiguous();
  return Coefficients::apply(scores, Like("dice", scores, targets), selected.contiguous());
}

}  // namespace shardline::ops
