#include "models/psenet/network.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/modules.h"
#include "models/psenet/fusion.h"
#include "shardline/torch/batch_norm.h"

namespace shardline::psenet {
namespace {

using at::Tensor;
using torch::nn::Module;

constexpr double kWeightDeviation = 0.02;

Tensor Resize(const Tensor& x, const Tensor& like) {
  return at::upsample_bilinear2d(x, {like.size(2), like.size(3)}, /*align_corners=*/true);
}

struct Conv {
  Tensor operator()(const Tensor& x) const {
    return at::conv2d(x, weight, bias, stride, weight.size(2) / 2);
  }

  Tensor weight;
  // Undefined in the backbone.
  Tensor bias;
  int stride = 1;
};

// [N, C, H, W] as a matrix with a row for each pixel, which is free with the channels last.
Tensor PixelRows(const Tensor& x) { return x.permute({0, 2, 3, 1}).reshape({-1, x.size(1)}); }

Tensor Normalize(BatchNorm& norm, const Tensor& x, const BatchNorm::Then& then) {
  const auto& [residual, relu] = then;
  return norm(PixelRows(x), {residual.defined() ? PixelRows(residual) : residual, relu})
      .view({x.size(0), x.size(2), x.size(3), x.size(1)})
      .permute({0, 3, 1, 2});
}

// A convolution, its batch norm and, unless told otherwise, a ReLU.
struct Unit {
  Tensor operator()(const Tensor& x, const BatchNorm::Then& then = {.relu = true}) const {
    return Normalize(*norm, conv(x), then);
  }

  Conv conv;
  std::shared_ptr<BatchNorm> norm;
};

struct Bottleneck {
  Tensor operator()(const Tensor& x) const {
    const Tensor narrow = spatial(reduce(x));
    return expand(narrow, {.residual = shortcut ? (*shortcut)(x, {}) : x, .relu = true});
  }

  Unit reduce;
  Unit spatial;
  Unit expand;
  std::optional<Unit> shortcut;
};

// Makes layers, and registers their weights under the names that it is given.
class Builder {
 public:
  explicit Builder(uint64_t seed) : generator_(at::detail::createCPUGenerator(seed)) {}

  Conv WithBias(Module& layer, int in, int out, int size) {
    return {Weight(layer, in, out, size), layer.register_parameter("bias", at::zeros({out}))};
  }

  Unit Neck(Module& parent, const std::string& name, int in, int out, int size) {
    Module& own = AddChild(parent, name);
    return {WithBias(AddChild(own, "conv"), in, out, size), Norm(own, "bn", out)};
  }

  // Called convN and bnN, or in a shortcut 0 and 1.
  Unit Backbone(Module& parent, int number, int in, int out, int size, int stride) {
    const std::string conv = number > 0 ? absl::StrCat("conv", number) : "0";
    const std::string norm = number > 0 ? absl::StrCat("bn", number) : "1";
    return {{Weight(AddChild(parent, conv), in, out, size), {}, stride}, Norm(parent, norm, out)};
  }

  std::vector<Bottleneck> Stage(Module& list, int count, int in, int out, int stride) {
    std::vector<Bottleneck> blocks;
    for (int i = 0; i < count; ++i, in = out, stride = 1) {
      Module& own = AddChild(list, absl::StrCat(i));
      blocks.push_back({Backbone(own, 1, in, out / 4, 1, 1),
                        Backbone(own, 2, out / 4, out / 4, 3, stride),
                        Backbone(own, 3, out / 4, out, 1, 1)});
      if (i == 0) blocks[0].shortcut = Backbone(AddChild(own, "downsample"), 0, in, out, 1, stride);
    }
    return blocks;
  }

 private:
  // Normal, cut off at two deviations.
  Tensor Weight(Module& layer, int in, int out, int size) {
    const double bound = std::erf(std::numbers::sqrt2);
    const Tensor uniform = at::empty({out, in, size, size}).uniform_(-bound, bound, generator_);
    return layer.register_parameter("weight",
                                    uniform.erfinv_().mul_(std::numbers::sqrt2 * kWeightDeviation));
  }

  static std::shared_ptr<BatchNorm> Norm(Module& parent, const std::string& name, int channels) {
    return parent.register_module(name, std::make_shared<BatchNorm>(channels));
  }

  at::Generator generator_;
};

}  // namespace

struct Network::Layers {
  Unit stem;
  std::array<std::vector<Bottleneck>, kStages> stages;
  std::array<Unit, kStages> laterals;
  std::array<Unit, kStages - 1> smoothers;
  Unit fusion;
  Conv output;
};

Network::Network(const NetworkShape& shape, uint64_t seed) : layers_(std::make_unique<Layers>()) {
  Builder make(seed);
  Module& backbone = AddChild(*this, "backbone");
  layers_->stem = make.Backbone(backbone, 1, 3, shape.stem, 7, 2);
  for (int i = 0; i < kStages; ++i) {
    layers_->stages[i] =
        make.Stage(AddChild(backbone, absl::StrCat("layer", i + 1)), shape.blocks[i],
                   i == 0 ? shape.stem : shape.widths[i - 1], shape.widths[i], i == 0 ? 1 : 2);
  }
  // Levels are numbered from 2, by how often the input has been halved.
  for (int i = 0; i < kStages; ++i) {
    layers_->laterals[i] =
        make.Neck(*this, absl::StrCat("lateral", i + 2), shape.widths[i], shape.neck, 1);
  }
  for (int i = 0; i < kStages - 1; ++i) {
    layers_->smoothers[i] =
        make.Neck(*this, absl::StrCat("smooth", i + 2), shape.neck, shape.neck, 3);
  }
  layers_->fusion = make.Neck(*this, "fusion", kStages * shape.neck, shape.neck, 3);
  layers_->output = make.WithBias(AddChild(*this, "output"), shape.neck, shape.maps, 1);
}

Network::~Network() = default;

std::array<Tensor, kStages> Network::FeatureMaps(const Tensor& images) const {
  Tensor x = at::max_pool2d(layers_->stem(images), 3, /*stride=*/2, /*padding=*/1);
  std::array<Tensor, kStages> maps;
  for (int i = 0; i < kStages; ++i) {
    for (const Bottleneck& block : layers_->stages[i]) x = block(x);
    maps[i] = x;
  }
  return maps;
}

Tensor Network::Forward(const Tensor& images) const {
  std::array<Tensor, kStages> levels = FeatureMaps(images);
  for (int i = kStages - 1; i >= 0; --i) {
    levels[i] = layers_->laterals[i](levels[i]);
    if (i == kStages - 1) continue;
    levels[i] = layers_->smoothers[i](Resize(levels[i + 1], levels[i]).add_(levels[i]));
  }
  const auto& [conv, norm] = layers_->fusion;
  const Tensor fused =
      Normalize(*norm, ConvolvePyramid(levels, conv.weight, conv.bias), {.relu = true});
  return Resize(layers_->output(fused).contiguous(), images);
}

}  // namespace shardline::psenet
