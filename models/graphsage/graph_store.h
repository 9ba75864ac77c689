#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "shardline/split.h"

namespace shardline::graphsage {

// Where a trainer gets its nodes from. All stores give the same answers. Thread-safe.
class GraphStore {
 public:
  struct Shape {
    int64_t nodes = 0;
    int64_t feature_dim = 0;
    int classes = 0;
    bool multi_label = false;
    // By Split.
    std::array<int64_t, 3> split_sizes{};
    // As in Graph, and the second as JSON.
    uint64_t fingerprint = 0;
    std::string encoding;
  };

  virtual ~GraphStore() = default;

  virtual Shape shape() const = 0;

  // Returns the node of each of a split's `samples`. In `targets`, which has a row of `width` for
  // each, it sets the node's classes to 1.
  virtual absl::StatusOr<std::vector<int64_t>> Seeds(Split split, std::span<const int64_t> samples,
                                                     float* targets, int64_t width) const = 0;
  // As NeighborSampler::Sample.
  virtual absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds,
                                          std::span<const int> fanouts, uint64_t key) const = 0;

  // The whole graph's in-edges, if this process has them.
  virtual std::optional<Adjacency> all_edges() const { return {}; }
  // The features of all nodes, if this process has them. If not, CopyFeatures gives those of some.
  virtual const float* all_features() const { return nullptr; }
  virtual absl::Status CopyFeatures(std::span<const int64_t> nodes, float* rows) const = 0;
  // For a graph without features, the ids of the nodes' embeddings.
  virtual absl::StatusOr<std::vector<uint64_t>> Keys(std::span<const int64_t> nodes) const = 0;
  // As Graph::NameOf.
  virtual absl::StatusOr<std::vector<std::string>> Names(std::span<const int64_t> nodes) const = 0;
};

}  // namespace shardline::graphsage
