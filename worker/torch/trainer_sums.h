#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>

#include "worker/sync/bridge.h"

namespace shardline {

// For batch norm. Returns the sums of `values` over the trainers, as a vector of doubles, and sums
// `counts` in place. If `bridge` has expired, this trainer is the only one. Throws on a failure.
at::Tensor SumOverTrainers(const std::weak_ptr<Bridge>& bridge, const at::Tensor& values,
                           std::span<double> counts);

}  // namespace shardline
