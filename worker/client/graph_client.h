#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "data/graph/reader.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "proto/graph.pb.h"
#include "shardline/split.h"
#include "worker/client/client.h"

namespace shardline {

// Asks the pservers about a graph that they hold, and keeps nothing that grows with it. Any thread
// may call, whatever the client is doing.
class GraphClient {
 public:
  // List i is items[offsets[i] .. offsets[i + 1]).
  struct Lists {
    std::vector<int64_t> offsets;
    std::vector<int32_t> items;
  };

  // Waits for the pservers to read the graph, as ReadGraph would. `client` must outlive the result.
  static absl::StatusOr<GraphClient> Open(Client& client, const std::string& path,
                                          const GraphSource& source, uint64_t seed);

  // Of the whole graph.
  const proto::GraphSummary& summary() const { return summary_; }

  // For each of a split's `samples`, its node and then its classes.
  absl::StatusOr<Lists> Labels(Split split, std::span<const int64_t> samples) const;
  // As NeighborSampler::Sample, with one round trip for each hop.
  absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds, std::span<const int> fanouts,
                                  uint64_t key) const;
  // Writes a row for each node.
  absl::Status Features(std::span<const int64_t> nodes, float* rows) const;
  // As in Graph.
  absl::StatusOr<std::vector<uint64_t>> Keys(std::span<const int64_t> nodes) const;
  absl::StatusOr<std::vector<std::string>> Names(std::span<const int64_t> nodes) const;

 private:
  // Takes the answer about the nodes at `positions`. Runs on several threads at once.
  using Receiver =
      absl::FunctionRef<absl::Status(std::span<const size_t> positions, proto::GraphAnswer&)>;

  // Sends `query` about each of `nodes` to its pserver, in calls whose answers stay small if none
  // takes more than `bytes_per_node`.
  absl::Status Ask(const proto::GraphQuery& query, std::span<const int64_t> nodes,
                   int64_t bytes_per_node, Receiver receive) const;
  absl::StatusOr<Lists> AskForLists(const proto::GraphQuery& query, std::span<const int64_t> nodes,
                                    int64_t longest) const;

  internal::Session* session_ = nullptr;
  proto::GraphSummary summary_;
};

}  // namespace shardline
