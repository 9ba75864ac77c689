#include "ops/torch/dice.h"

#include <torch/csrc/autograd/custom_function.h>

#include <vector>

#include "ops/torch/dispatch.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Tensor Like(const char* operation, const Tensor& logits, const Tensor& other) {
  TORCH_CHECK(other.sym_sizes() == logits.sym_sizes(), operation,
              ": expected tensors of one shape, got ", logits.sym_sizes(), " and ",
              other.sym_sizes());
  return other.detach().to(logits.scalar_type()).contiguous();
}

// The tensors of these three are contiguous.
Tensor Select(const Tensor& logits, const Tensor& text, const Tensor& mask) {
  CheckOneDevice("select_hard_examples", {logits, text, mask});
  Tensor selected = logits.new_empty_symint(logits.sym_sizes(), at::kBool);
  if (logits.is_meta()) return selected;
  OnDevice("select_hard_examples", logits)->SelectHardExamples(logits, text, mask, selected);
  return selected;
}

Tensor Sum(const Tensor& logits, const Tensor& targets, const Tensor& selected) {
  CheckOneDevice("dice", {logits, targets, selected});
  Tensor sums = logits.new_empty_symint({logits.sym_size(0), logits.sym_size(1), 2}, at::kDouble);
  if (logits.is_meta()) return sums;
  OnDevice("dice", logits)->SumDice({logits, targets, selected, sums});
  return sums;
}

Tensor Backward(const Tensor& gradient, const Tensor& logits, const Tensor& targets,
                const Tensor& selected, const Tensor& sums) {
  Tensor result = logits.new_empty_symint(logits.sym_sizes());
  if (logits.is_meta()) return result;
  OnDevice("dice", result)->DiceBackward({logits, targets, selected, sums}, gradient, result);
  return result;
}

struct Coefficients : torch::autograd::Function<Coefficients> {
  static Tensor forward(AutogradContext* context, const Tensor& logits, const Tensor& targets,
                        const Tensor& selected) {
    const Tensor sums = Dispatched<Sum>::Call(logits, targets, selected);
    context->save_for_backward({logits, targets, selected, sums});
    return sums.select(2, 0).mul(2).div(sums.select(2, 1)).to(logits.scalar_type());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), "dice has no second derivative");
    const variable_list saved = context->get_saved_variables();
    return {Dispatched<Backward>::Call(gradients[0].contiguous(), saved[0], saved[1], saved[2],
                                       saved[3]),
            Tensor(), Tensor()};
  }
};

}  // namespace

Tensor SelectHardExamples(const Tensor& logits, const Tensor& text, const Tensor& mask) {
  constexpr const char* kName = "select_hard_examples";
  TORCH_CHECK(logits.dim() == 3, kName, ": expected [images, height, width], got ",
              logits.sym_sizes());
  const Tensor scores = Widen(logits.detach()).contiguous();
  return Dispatched<Select>::Call(scores, Like(kName, scores, text), Like(kName, scores, mask));
}

Tensor Dice(const Tensor& logits, const Tensor& targets, const Tensor& selected) {
  TORCH_CHECK(logits.dim() == 4, "dice: expected [images, maps, height, width], got ",
              logits.sym_sizes());
  const std::vector<c10::SymInt> sizes = {logits.sym_size(0), logits.sym_size(2),
                                          logits.sym_size(3)};
  const c10::SymIntArrayRef shape = sizes;
  TORCH_CHECK(selected.scalar_type() == at::kBool && selected.sym_sizes() == shape,
              "dice: expected a selection ", shape, " of bool, got ", selected.toString(),
              selected.sym_sizes());
  const Tensor scores = Widen(logits).contiguous();
  return Coefficients::apply(scores, Like("dice", scores, targets), selected.contiguous());
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  Dispatched<Select>::Define(library, "_select(Tensor logits, Tensor text, Tensor mask) -> Tensor");
  Dispatched<Sum>::Define(library,
                          "_dice(Tensor logits, Tensor targets, Tensor selected) -> Tensor");
  Dispatched<Backward>::Define(library,
                               "_dice_backward(Tensor gradient, Tensor logits, Tensor targets, "
                               "Tensor selected, Tensor sums) -> Tensor");
  library.def("select_hard_examples(Tensor logits, Tensor text, Tensor mask) -> Tensor",
              SelectHardExamples);
  library.def("dice(Tensor logits, Tensor targets, Tensor selected) -> Tensor", Dice);
}

}  // namespace shardline::ops
