#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "ops/torch/dice.h"

namespace shardline::psenet {

struct Loss {
  // `logits` and `targets` are [images, maps, height, width], and `mask` has no maps.
  Loss(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& mask) {
    const std::vector<at::Tensor> parts = logits.split_with_sizes({1, logits.size(1) - 1}, 1);
    const at::Tensor is_text = parts[0].detach().squeeze(1);
    const at::Tensor hard = ops::SelectHardExamples(is_text, targets.select(1, 0), mask);
    text = ops::Dice(parts[0], targets.slice(1, 0, 1), hard).mean().neg().add(1);
    kernels = ops::Dice(parts[1], targets.slice(1, 1), is_text.gt(0).logical_and_(mask.gt(0.5)))
                  .mean()
                  .neg()
                  .add(1);
  }

  at::Tensor Total() const { return text.mul(0.7).add(kernels, 0.3); }

  // Over the text and the hardest of the background.
  at::Tensor text;
  // Over what the network takes for text.
  at::Tensor kernels;
};

}  // namespace shardline::psenet
