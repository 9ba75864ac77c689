#pragma once

#include <memory>

#include "shardline/torch/batch_norm.h"

namespace shardline {

// A training pass of batch norm, over the rows of all trainers if `bridge` is alive. The running
// statistics may be undefined. Throws on an error.
at::Tensor NormalizeJointly(const std::weak_ptr<Bridge>& bridge, const at::Tensor& input,
                            const at::Tensor& weight, const at::Tensor& bias,
                            const at::Tensor& running_mean, const at::Tensor& running_var,
                            double momentum, double epsilon);

}  // namespace shardline
