// ops/dice/dice.h as operators, also registered as torch.ops.shardline.select_hard_examples and
// dice. They throw on bad arguments.
#pragma once

#include <ATen/core/Tensor.h>

namespace shardline::ops {

// All are [images, height, width], and the result is of bool.
at::Tensor SelectHardExamples(const at::Tensor& logits, const at::Tensor& text,
                              const at::Tensor& mask);

// The coefficients [images, maps] of `logits` and `targets` [images, maps, height, width], over the
// pixels that are true in `selected` [images, height, width]. Only `logits` gets a gradient.
at::Tensor Dice(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& selected);

}  // namespace shardline::ops
