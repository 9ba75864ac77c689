#include "models/graphsage/network.h"

#include <ATen/autocast_mode.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "common/random.h"
#include "models/graphsage/activation.h"
#include "models/tensor_view.h"
#include "ops/torch/gathered_product.h"
#include "shardline/torch/segment.h"
#include "worker/torch/transfer.h"

namespace shardline::graphsage {
namespace {

using at::Tensor;

// These two widths do not follow the hidden size.
constexpr int64_t kPoolWidth = 512;
constexpr int64_t kLstmWidth = 128;

// Glorot's uniform initialisation.
Tensor RandomWeights(int64_t inputs, int64_t outputs, Random& random) {
  Tensor weights = at::empty({inputs, outputs});
  const float range = std::sqrt(6.0f / static_cast<float>(inputs + outputs));
  std::generate_n(weights.data_ptr<float>(), weights.numel(),
                  [&] { return range * random.Signed(); });
  return weights;
}

// The sampled in-edges of the first nodes of a subgraph.
struct Edges {
  int64_t targets() const { return offsets.size(0) - 1; }

  Tensor offsets;
  Tensor sources;
};

}  // namespace

class Dense : public torch::nn::Module {
 public:
  Dense(int64_t inputs, int64_t outputs, Random& random)
      : weight_(register_parameter("weight", RandomWeights(inputs, outputs, random))),
        bias_(register_parameter("bias", at::zeros({outputs}))) {}

  Tensor operator()(const Tensor& x) const { return at::addmm(bias_, x, weight_); }

  // Without the bias, for the first `count` of x[rows], or of x with no `rows`.
  Tensor Product(const Tensor& x, const Tensor& rows, int64_t count) const {
    if (!x.is_cpu() || at::autocast::is_autocast_enabled(at::kCPU)) {
      return (rows.defined() ? x.index_select(0, rows.slice(0, 0, count)) : x.slice(0, 0, count))
          .mm(weight_);
    }
    const Tensor all = rows.defined() ? rows : at::arange(count);
    return ops::GatheredProduct(x, {all.data_ptr<int64_t>(), static_cast<size_t>(count)}, weight_);
  }

  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
};

// The last hidden state of an LSTM that runs over each node's in-neighbours; zero if it has none.
class Lstm : public torch::nn::Module {
 public:
  explicit Lstm(Random& random)
      : input_(
            register_module("input", std::make_shared<Dense>(kLstmWidth, 4 * kLstmWidth, random))),
        recurrent_(
            register_parameter("recurrent", RandomWeights(kLstmWidth, 4 * kLstmWidth, random))) {}

  Tensor operator()(const Tensor& x, const Edges& edges) const {
    const Edges on_host{edges.offsets.cpu(), edges.sources.cpu()};
    const int64_t* const offsets = on_host.offsets.const_data_ptr<int64_t>();
    const int64_t* const sources = on_host.sources.const_data_ptr<int64_t>();
    const auto degree = [&](int64_t node) { return offsets[node + 1] - offsets[node]; };
    // With the nodes by falling degree, those still running at any time are a prefix.
    std::vector<int64_t> order(edges.targets());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), degree);
    std::vector<int64_t> running(order.empty() ? 0 : degree(order[0]));
    std::vector<int64_t> sources_by_time;
    for (int64_t time = 0; time < std::ssize(running); ++time) {
      for (int64_t node : order) {
        if (degree(node) <= time) break;
        sources_by_time.push_back(sources[offsets[node] + time]);
        ++running[time];
      }
    }

    Tensor hidden = at::zeros({edges.targets(), kLstmWidth}, x.options());
    if (running.empty()) return hidden;
    Tensor cell = hidden;
    std::vector<Tensor> finished;
    // A node's share of the gates is the same wherever it is a neighbour, so it is computed once.
    const Tensor shares =
        (*input_)(x).index_select(0, Upload(TensorOver(sources_by_time).clone(), x.device()));
    for (const Tensor& share : shares.split_with_sizes(running)) {
      const int64_t count = share.size(0);
      finished.push_back(hidden.slice(0, count));
      const std::vector<Tensor> gates =
          at::addmm(share, hidden.slice(0, 0, count), recurrent_).chunk(4, 1);
      // In Paddle's order: candidate, input, forget, output.
      cell = gates[0].tanh() * gates[1].sigmoid() + cell.slice(0, 0, count) * gates[2].sigmoid();
      hidden = cell.tanh() * gates[3].sigmoid();
    }
    finished.push_back(hidden);
    std::ranges::reverse(finished);
    return at::cat(finished).index_select(0, Upload(TensorOver(order).argsort(), x.device()));
  }

 private:
  std::shared_ptr<Dense> input_;
  Tensor recurrent_;
};

class Layer : public torch::nn::Module {
 public:
  Layer(Aggregator aggregator, int64_t inputs, int64_t hidden, Random& random)
      : aggregator_(aggregator) {
    int64_t width = inputs;
    if (aggregator != Aggregator::kMean) {
      width = aggregator == Aggregator::kLstm ? kLstmWidth : kPoolWidth;
      pool_ = register_module("pool", std::make_shared<Dense>(inputs, width, random));
    }
    if (aggregator == Aggregator::kLstm)
      lstm_ = register_module("lstm", std::make_shared<Lstm>(random));
    self_ = register_module("self", std::make_shared<Dense>(inputs, hidden, random));
    neighbors_ = register_module("neighbors", std::make_shared<Dense>(width, hidden, random));
  }

  // The outputs of the targets of `edges`. Node v's input is x[rows[v]], or x[v] with no `rows`.
  Tensor operator()(const Tensor& x, const Tensor& rows, const Edges& edges) const {
    return Activate(self_->Product(x, rows, edges.targets()),
                    neighbors_->Product(Aggregate(x, rows, edges), {}, edges.targets()),
                    at::cat({self_->bias(), neighbors_->bias()}));
  }

 private:
  Tensor Aggregate(const Tensor& x, const Tensor& rows, const Edges& edges) const {
    const auto& [offsets, sources] = edges;
    if (aggregator_ == Aggregator::kMean) {
      // Reads the features where they are. Most are used once, so a copy would double the work.
      return ops::SegmentMean(x, rows.defined() ? rows.index_select(0, sources) : sources, offsets);
    }
    const Tensor pooled = (*pool_)(rows.defined() ? x.index_select(0, rows) : x).relu_();
    if (aggregator_ == Aggregator::kMeanPool) return ops::SegmentMean(pooled, sources, offsets);
    if (aggregator_ == Aggregator::kMaxPool) return ops::SegmentMax(pooled, sources, offsets);
    return (*lstm_)(pooled, edges);
  }

  const Aggregator aggregator_;
  std::shared_ptr<Dense> pool_;
  std::shared_ptr<Lstm> lstm_;
  std::shared_ptr<Dense> self_;
  std::shared_ptr<Dense> neighbors_;
};

ops::Neighborhood NeighborhoodOf(const Subgraph& subgraph, at::Device device) {
  return {Upload(TensorOver(subgraph.nodes), device), Upload(TensorOver(subgraph.sources), device),
          Upload(TensorOver(subgraph.offsets), device), subgraph.within_hops,
          subgraph.EdgesWithinHops()};
}

Network::Network(const NetworkShape& shape, uint64_t seed) {
  Random random(Key(seed, Fingerprint("graphsage")));
  for (int64_t i = 0; i < shape.layers; ++i) {
    const int64_t inputs = i == 0 ? shape.inputs : 2 * shape.hidden;
    layers_.push_back(
        register_module("layer" + std::to_string(i),
                        std::make_shared<Layer>(shape.aggregator, inputs, shape.hidden, random)));
  }
  head_ = register_module("head", std::make_shared<Dense>(2 * shape.hidden, shape.classes, random));
  // Starts from the odds of one class for each node. From even odds, the first epochs go into
  // learning that most classes are absent, and make all nodes' embeddings alike.
  if (shape.multi_label && shape.classes > 1)
    head_->bias().detach().fill_(-std::log(shape.classes - 1));
}

Tensor Network::Embed(const Tensor& inputs, bool whole_graph,
                      const ops::Neighborhood& subgraph) const {
  TORCH_CHECK(subgraph.within_hops.size() == layers_.size() + 1, "GraphSAGE needs a hop per layer");
  Tensor x = inputs;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const size_t hops = layers_.size() - i;
    const Edges edges{subgraph.offsets.slice(0, 0, subgraph.within_hops[hops - 1] + 1),
                      subgraph.sources.slice(0, 0, subgraph.edges_within_hops[hops])};
    x = (*layers_[i])(x, i == 0 && whole_graph ? subgraph.nodes : Tensor(), edges);
  }
  return x;
}

Tensor Network::Classify(const Tensor& embeddings) const { return (*head_)(embeddings); }

}  // namespace shardline::graphsage
