#include "models/graphsage/node_classifier.h"

#include <algorithm>
#include <utility>

#include "common/mutex.h"
#include "common/status.h"
#include "models/graphsage/network.h"

namespace shardline::graphsage {
namespace {

using at::Tensor;

// Small, so that what a node's neighbours teach it soon outweighs the noise that it starts with.
constexpr float kEmbeddingRange = 0.05f;

struct SampledBatch : Model::Batch {
  Subgraph subgraph;
  // [seeds, classes], 1 where the node is of the class.
  Tensor targets;
};

enum Count { kNodes, kTopIsRight, kTruePositives, kPredictedAndTrue, kCounts };

class NodeClassifier : public Model {
 public:
  NodeClassifier(Graph graph, const NetworkShape& shape, std::vector<int> fanouts, uint64_t seed)
      : graph_(std::move(graph)),
        shape_(shape),
        fanouts_(std::move(fanouts)),
        network_(shape, seed) {
    if (graph_.features.dim > 0) {
      features_ = at::from_blob(graph_.features.values.data(), {graph_.nodes(), shape.inputs});
    }
  }

  torch::nn::Module& network() override { return network_; }

  std::vector<Embedding> embeddings() const override {
    if (features_.defined()) return {};
    return {{"node_embedding", static_cast<int>(shape_.inputs), kEmbeddingRange}};
  }

  int64_t SampleCount(Split split) const override { return std::ssize(graph_.nodes_of(split)); }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                              uint64_t key) const override {
    auto batch = std::make_unique<SampledBatch>();
    batch->targets = at::empty({std::ssize(samples), shape_.classes});
    float* targets = batch->targets.data_ptr<float>();
    std::fill_n(targets, batch->targets.numel(), 0);
    std::vector<int64_t> seeds;
    for (int64_t sample : samples) {
      seeds.push_back(graph_.nodes_of(split)[sample]);
      for (int32_t label : graph_.labels[seeds.back()]) targets[label] = 1;
      targets += shape_.classes;
    }
    ASSIGN_OR_RETURN(batch->subgraph, Sample(seeds, key));
    if (!features_.defined()) {
      std::vector<uint64_t>& ids = batch->embedding_ids.emplace_back();
      for (int64_t node : batch->subgraph.nodes) ids.push_back(graph_.keys[node]);
    }
    return batch;
  }

  Tensor Loss(const Batch& batch, const std::vector<Tensor>& rows) override {
    const auto [logits, targets] = Predict(batch, rows);
    return graph_.multi_label ? at::binary_cross_entropy_with_logits(logits, targets)
                              : at::cross_entropy_loss(logits, targets);
  }

  std::vector<double> Tally(const Batch& batch, const std::vector<Tensor>& rows) override {
    const auto [logits, targets] = Predict(batch, rows);
    const Tensor predicted = logits > 0;
    std::vector<double> counts(kCounts);
    counts[kNodes] = static_cast<double>(logits.size(0));
    counts[kTopIsRight] = targets.gather(1, logits.argmax(1, true)).sum().item<double>();
    counts[kTruePositives] = (predicted * targets).sum().item<double>();
    counts[kPredictedAndTrue] = (predicted.sum() + targets.sum()).item<double>();
    return counts;
  }

  Metrics Summarize(std::span<const double> totals) const override {
    Metrics metrics = {{"accuracy", totals[kTopIsRight] / totals[kNodes]}};
    if (graph_.multi_label) {
      metrics["micro_f1"] = 2 * totals[kTruePositives] / std::max(totals[kPredictedAndTrue], 1.0);
    }
    return metrics;
  }

 private:
  // Logits and targets.
  std::pair<Tensor, Tensor> Predict(const Batch& base, const std::vector<Tensor>& rows) const {
    const auto& batch = static_cast<const SampledBatch&>(base);
    const bool whole_graph = features_.defined();
    return {network_.Forward(whole_graph ? features_ : rows[0], whole_graph, batch.subgraph),
            batch.targets};
  }

  // Each loading thread borrows a sampler, so there are never more of them than threads.
  absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds, uint64_t key) const {
    std::unique_ptr<NeighborSampler> sampler;
    {
      MutexLock lock(mutex_);
      if (!idle_samplers_.empty()) {
        sampler = std::move(idle_samplers_.back());
        idle_samplers_.pop_back();
      }
    }
    if (sampler == nullptr) {
      sampler = std::make_unique<NeighborSampler>(
          Adjacency{graph_.neighbors.offsets, graph_.neighbors.values});
    }
    absl::StatusOr<Subgraph> subgraph = sampler->Sample(seeds, fanouts_, key);
    MutexLock lock(mutex_);
    idle_samplers_.push_back(std::move(sampler));
    return subgraph;
  }

  Graph graph_;
  const NetworkShape shape_;
  const std::vector<int> fanouts_;
  Network network_;
  // A view of the graph's, if it has any.
  Tensor features_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<NeighborSampler>> idle_samplers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Model> MakeNodeClassifier(Graph graph, const NetworkShape& shape,
                                          std::vector<int> fanouts, uint64_t seed) {
  return std::make_unique<NodeClassifier>(std::move(graph), shape, std::move(fanouts), seed);
}

}  // namespace shardline::graphsage
