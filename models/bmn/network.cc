#include "models/bmn/network.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <string>
#include <vector>

#include "models/modules.h"
#include "ops/torch/boundary_matching.h"

namespace shardline::bmn {
namespace {

using at::Tensor;
using torch::nn::Module;

constexpr int kBaseWidth = 256;
constexpr int kProposalWidth = 128;
constexpr int kMatchedWidth = 512;

// A convolution that keeps the size.
struct Conv {
  Tensor operator()(const Tensor& x) const {
    const int64_t padding = weight.size(2) / 2;
    if (weight.dim() == 4) return at::conv2d(x, weight, bias, /*stride=*/1, padding);
    return at::conv1d(x, weight, bias, /*stride=*/1, padding, /*dilation=*/1,
                      x.size(1) / weight.size(1));
  }

  Tensor weight;
  Tensor bias;
};

// Makes layers, and registers their weights under the names that it is given.
class Builder {
 public:
  Builder(Module& network, uint64_t seed)
      : network_(network), generator_(at::detail::createCPUGenerator(seed)) {}

  Conv OverTime(const std::string& name, int in, int out, int size, int groups = 1) {
    const double bound = 1 / std::sqrt(in * size);
    const auto uniform = [&](at::IntArrayRef shape) {
      return at::empty(shape).uniform_(-bound, bound, generator_);
    };
    return Register(name, {uniform({out, in / groups, size}), uniform({out})});
  }

  Conv OverProposals(const std::string& name, at::IntArrayRef shape) {
    const Tensor weight = at::empty(shape);
    weight.normal_(0, std::sqrt(2.0 / weight[0].numel()), generator_);
    return Register(name, {weight, at::zeros({shape[0]})});
  }

 private:
  Conv Register(const std::string& name, const Conv& conv) {
    Module& layer = AddChild(network_, name);
    return {layer.register_parameter("weight", conv.weight),
            layer.register_parameter("bias", conv.bias)};
  }

  Module& network_;
  at::Generator generator_;
};

// In the weights' type, also under autocast.
Tensor Probabilities(const Conv& last, const Tensor& x) {
  return last(x.relu_()).to(last.weight.scalar_type()).sigmoid();
}

}  // namespace

struct Network::Layers {
  Layers(const NetworkShape& shape, Builder make)
      : durations(shape.matching.durations),
        match(shape.matching),
        base1(make.OverTime("Base_1", shape.channels, kBaseWidth, 3, kGroups)),
        base2(make.OverTime("Base_2", kBaseWidth, kBaseWidth, 3, kGroups)),
        start1(make.OverTime("TEM_s1", kBaseWidth, kBaseWidth, 3, kGroups)),
        start2(make.OverTime("TEM_s2", kBaseWidth, 1, 1)),
        end1(make.OverTime("TEM_e1", kBaseWidth, kBaseWidth, 3, kGroups)),
        end2(make.OverTime("TEM_e2", kBaseWidth, 1, 1)),
        reduce(make.OverTime("PEM_1d", kBaseWidth, kProposalWidth, 3)),
        bins(make.OverProposals("PEM_3d1",
                                {kMatchedWidth, kProposalWidth, shape.matching.bins, 1, 1})),
        map1(make.OverProposals("PEM_2d1", {kProposalWidth, kMatchedWidth, 1, 1})),
        map2(make.OverProposals("PEM_2d2", {kProposalWidth, kProposalWidth, 3, 3})),
        map3(make.OverProposals("PEM_2d3", {kProposalWidth, kProposalWidth, 3, 3})),
        map4(make.OverProposals("PEM_2d4", {2, kProposalWidth, 1, 1})) {}

  // [videos, channels, durations, steps], after map1. The proposals that are not valid sample
  // nothing, so until the first 3 × 3 kernel one of them stands for all.
  Tensor ProposalMap(const Tensor& sequence) const {
    const auto pointwise = [&](const Tensor& rows) {
      return map1(rows.unsqueeze(1).permute({0, 3, 1, 2})).squeeze(2).transpose(1, 2).relu();
    };
    const Tensor valid = pointwise(match(sequence, bins.weight.flatten(2)).add_(bins.bias).relu_());
    const Tensor invalid = pointwise(bins.bias.relu().view({1, 1, -1}));
    const Tensor is_valid =
        ValidProposals(durations, sequence.size(2), sequence.device()).flatten();
    return at::cat({invalid.expand({valid.size(0), -1, -1}), valid}, 1)
        .index_select(1, is_valid.cumsum(0) * is_valid)
        .unflatten(1, {durations, -1})
        .permute({0, 3, 1, 2});
  }

  int64_t durations;
  ops::BoundaryMatcher match;
  Conv base1, base2, start1, start2, end1, end2, reduce, bins, map1, map2, map3, map4;
};

Network::Network(const NetworkShape& shape, uint64_t seed)
    : layers_(std::make_unique<Layers>(shape, Builder(*this, seed))) {}

Network::~Network() = default;

Outputs Network::Forward(const Tensor& features) const {
  const Layers& layers = *layers_;
  const Tensor base = layers.base2(layers.base1(features).relu_()).relu_();
  const Tensor map = layers.ProposalMap(layers.reduce(base).relu_());
  const Tensor confidence = Probabilities(layers.map4, layers.map3(layers.map2(map).relu_()));
  return {.starts = Probabilities(layers.start2, layers.start1(base)).squeeze(1),
          .ends = Probabilities(layers.end2, layers.end1(base)).squeeze(1),
          .regression = confidence.select(1, 0),
          .classification = confidence.select(1, 1)};
}

Tensor ValidProposals(int64_t durations, int64_t steps, at::Device device) {
  return at::ones({durations, steps}, at::device(device).dtype(at::kBool)).triu().flip(1);
}

}  // namespace shardline::bmn
