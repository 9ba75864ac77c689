#include "models/graphsage/local_graph.h"

#include <algorithm>
#include <utility>

#include "common/mutex.h"

namespace shardline::graphsage {
namespace {

class LocalGraph final : public GraphStore {
 public:
  explicit LocalGraph(Graph graph) : graph_(std::move(graph)) {}

  Shape shape() const override {
    const auto& [train, validation, test] = graph_.splits;
    return {graph_.nodes(),
            graph_.features.dim,
            graph_.classes,
            graph_.multi_label,
            {std::ssize(train), std::ssize(validation), std::ssize(test)},
            graph_.fingerprint,
            graph_.encoding.ToJson()};
  }

  absl::StatusOr<std::vector<int64_t>> Seeds(Split split, std::span<const int64_t> samples,
                                             float* targets, int64_t width) const override {
    std::vector<int64_t> seeds(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      seeds[i] = graph_.nodes_of(split)[samples[i]];
      for (int32_t label : graph_.labels[seeds[i]]) targets[i * width + label] = 1;
    }
    return seeds;
  }

  // Each loading thread borrows a sampler, so there are never more of them than threads.
  absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds, std::span<const int> fanouts,
                                  uint64_t key) const override {
    std::unique_ptr<NeighborSampler> sampler;
    {
      MutexLock lock(mutex_);
      if (!idle_samplers_.empty()) {
        sampler = std::move(idle_samplers_.back());
        idle_samplers_.pop_back();
      }
    }
    if (sampler == nullptr) sampler = std::make_unique<NeighborSampler>(*all_edges());
    absl::StatusOr<Subgraph> subgraph = sampler->Sample(seeds, fanouts, key);
    MutexLock lock(mutex_);
    idle_samplers_.push_back(std::move(sampler));
    return subgraph;
  }

  std::optional<Adjacency> all_edges() const override {
    return Adjacency{graph_.neighbors.offsets, graph_.neighbors.values};
  }

  const float* all_features() const override { return graph_.features.values.data(); }

  absl::Status CopyFeatures(std::span<const int64_t> nodes, float* rows) const override {
    const int64_t dim = graph_.features.dim;
    for (int64_t node : nodes) rows = std::copy_n(all_features() + node * dim, dim, rows);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<uint64_t>> Keys(std::span<const int64_t> nodes) const override {
    std::vector<uint64_t> keys(nodes.size());
    std::ranges::transform(nodes, keys.begin(), [&](int64_t node) { return graph_.keys[node]; });
    return keys;
  }

  absl::StatusOr<std::vector<std::string>> Names(std::span<const int64_t> nodes) const override {
    std::vector<std::string> names(nodes.size());
    std::ranges::transform(nodes, names.begin(), [&](int64_t node) { return graph_.NameOf(node); });
    return names;
  }

 private:
  const Graph graph_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<NeighborSampler>> idle_samplers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<GraphStore> MakeLocalGraph(Graph graph) {
  return std::make_unique<LocalGraph>(std::move(graph));
}

}  // namespace shardline::graphsage
