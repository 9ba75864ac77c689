#pragma once

#include <torch/nn/module.h>

#include <memory>

namespace shardline {

class Bridge;

// Batch normalisation over dimension 1, as PyTorch's. It serves dense tensors [N, C, ...] and the
// feature matrix [points, C] of a sparse tensor alike. Like other modules, it throws on an error.
//
// In a job in lockstep it trains on the statistics of all trainers' rows together, however unequal
// their numbers, unless DistributeOptions::sync_batch_norm is off. The trainers that run a pass
// must then reach these layers in the same order.
class BatchNorm : public torch::nn::Module {
 public:
  explicit BatchNorm(int64_t channels, double momentum = 0.1, double epsilon = 1e-5);

  // Computes in the type of its weights, also under autocast.
  at::Tensor operator()(const at::Tensor& input);

  // What follows the normalisation, in this order.
  struct Then {
    // Added, unless it is undefined.
    at::Tensor residual;
    bool relu = false;
  };
  // For a matrix [rows, C]. It fuses all three steps, and has no second derivative. On a GPU,
  // 16-bit rows give a 16-bit result.
  at::Tensor operator()(const at::Tensor& rows, const Then& then);

 private:
  friend class TorchModel;

  const double momentum_;
  const double epsilon_;
  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor running_mean_;
  at::Tensor running_var_;
  // Set while it is synchronised.
  std::weak_ptr<Bridge> bridge_;
};

}  // namespace shardline
