#pragma once

#include <ATen/core/Tensor.h>

#include "models/bmn/network.h"

namespace shardline::bmn {

struct Targets {
  // As in Labels.
  at::Tensor starts;
  at::Tensor ends;
  at::Tensor overlaps;
  // [2, durations, steps], uniform in [0, 1). They pick the proposals of middling and of low
  // overlap that the regression learns from, alike for all the videos.
  at::Tensor draws;
};

// Each term is a mean over the whole batch. A mean of nothing is 0.
struct Loss {
  Loss(const Outputs& outputs, const Targets& targets);

  at::Tensor Total() const;

  at::Tensor start;
  at::Tensor end;
  at::Tensor regression;
  at::Tensor classification;
};

}  // namespace shardline::bmn
