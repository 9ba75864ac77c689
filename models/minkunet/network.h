#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <memory>

#include "models/minkunet/architecture.h"
#include "shardline/torch/sparse_tensor.h"

namespace shardline::minkunet {

// MinkUNet, with the weight names, layouts and initial distributions of MinkowskiEngine's.
class Network : public torch::nn::Module {
 public:
  Network(const NetworkShape& shape, uint64_t seed);
  ~Network() override;

  // Logits, [rows, classes], in the order of the input's rows.
  at::Tensor Forward(const ops::SparseTensor& input) const;

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};

}  // namespace shardline::minkunet
