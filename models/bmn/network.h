#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <memory>

#include "models/bmn/shape.h"

namespace shardline::bmn {

// Probabilities.
struct Outputs {
  // [videos, steps]: that an action starts, or ends, in each step.
  at::Tensor starts;
  at::Tensor ends;
  // [videos, durations, steps]: each proposal's IoU with an action, and that it is above 0.9.
  at::Tensor regression;
  at::Tensor classification;
};

// The boundary-matching network, with the layer names, layouts and first weights of Paddle's.
class Network : public torch::nn::Module {
 public:
  Network(const NetworkShape& shape, uint64_t seed);
  ~Network() override;

  // `features` is [videos, channels, steps].
  Outputs Forward(const at::Tensor& features) const;

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};

// [durations, steps]: whether each proposal ends within the video.
at::Tensor ValidProposals(int64_t durations, int64_t steps, at::Device device);

}  // namespace shardline::bmn
