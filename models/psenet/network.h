#pragma once

#include <torch/nn/module.h>

#include <array>
#include <cstdint>
#include <memory>

#include "models/psenet/shape.h"

namespace shardline::psenet {

// After this prefix, the backbone's weights have the names of torchvision's and timm's ResNet.
inline constexpr const char* kBackbonePrefix = "backbone.";

// A ResNet with a feature pyramid. Its inputs are [images, 3, height, width], and are quickest with
// the channels last in memory.
class Network : public torch::nn::Module {
 public:
  Network(const NetworkShape& shape, uint64_t seed);
  ~Network() override;

  // The backbone's, at 1/4 to 1/32 of the input's size.
  std::array<at::Tensor, kStages> FeatureMaps(const at::Tensor& images) const;
  // Logits, [images, maps, height, width].
  at::Tensor Forward(const at::Tensor& images) const;

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};

}  // namespace shardline::psenet
