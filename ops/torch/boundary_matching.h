// ops/boundary_matching as a differentiable operator, also registered as
// torch.ops.shardline.boundary_match. It throws on bad arguments.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/boundary_matching/boundary_matching.h"

namespace shardline::ops {

// BMN's matching layer together with the convolution over its bins.
class BoundaryMatcher {
 public:
  explicit BoundaryMatcher(const MatchingShape& shape) : shape_(shape) {}

  // From `features` [videos, channels, steps] and `weight` [outputs, channels, bins] to
  // [videos, valid proposals, outputs].
  at::Tensor operator()(const at::Tensor& features, const at::Tensor& weight) const;

 private:
  MatchingShape shape_;
};

}  // namespace shardline::ops
