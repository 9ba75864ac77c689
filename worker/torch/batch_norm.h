#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "absl/status/status.h"

namespace shardline {

// Batch normalisation over dimension 1, as PyTorch's. It serves dense tensors [N, C, ...] and the
// feature matrix [points, C] of a sparse tensor alike. The training loop may synchronise it: the
// statistics are then those of all trainers' rows together, however unequal their numbers.
class BatchNorm : public torch::nn::Module {
 public:
  // Replaces values with their sums over the trainers.
  using Summer = std::function<absl::Status(std::span<double>)>;

  explicit BatchNorm(int64_t channels, double momentum = 0.1, double epsilon = 1e-5);

  // Computes in the type of its weights, also under autocast.
  at::Tensor operator()(const at::Tensor& input);

  void Synchronize(Summer sum) { sum_ = std::move(sum); }

 private:
  at::Tensor NormalizeJointly(const at::Tensor& input);

  const double momentum_;
  const double epsilon_;
  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor running_mean_;
  at::Tensor running_var_;
  Summer sum_;
};

}  // namespace shardline
