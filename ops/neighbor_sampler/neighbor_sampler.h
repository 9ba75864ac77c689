// GraphSAGE's neighbour sampling: uniform, without replacement, with relabelling.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

// In-edges in compressed rows: those of node v come from neighbors[offsets[v] .. offsets[v + 1]).
struct Adjacency {
  int64_t nodes() const { return offsets.empty() ? 0 : std::ssize(offsets) - 1; }
  constexpr int64_t degree(int64_t node) const { return offsets[node + 1] - offsets[node]; }

  std::span<const int64_t> offsets;
  std::span<const int32_t> neighbors;
};

// A sampled subgraph. A node's local number is its position in `nodes`.
struct Subgraph {
  // For each h from 0, how many of `sources` the first h hops found.
  std::vector<int64_t> EdgesWithinHops() const;

  // The seeds, then the nodes that each hop found, in the order found.
  std::vector<int64_t> nodes;
  // The first within_hops[h] nodes are at most h hops from a seed.
  std::vector<int64_t> within_hops;
  // The sampled in-edges of local node v come from sources[offsets[v] .. offsets[v + 1]), in local
  // numbers. The nodes of the last hop have none, and `offsets` ends before them.
  std::vector<int64_t> offsets;
  std::vector<int64_t> sources;
};

absl::Status ValidateFanouts(std::span<const int> fanouts);
// The error for a seed that is repeated, or is not a node.
absl::Status BadSeed(int64_t seed, int64_t nodes);

// One hop of NeighborSampler for a caller that relabels by itself, or holds only some nodes' edges.
// Row `rows[i]` of `graph` has the in-edges of `nodes[i]`. Appends to `sources` those that are
// sampled, and to `offsets` where each node's end there.
void SampleInEdges(Adjacency graph, std::span<const int64_t> rows, std::span<const int64_t> nodes,
                   int fanout, uint64_t key, std::vector<int64_t>& offsets,
                   std::vector<int64_t>& sources);

// Holds four bytes for each node of the graph, which make relabelling one access instead of a hash
// lookup. Use one sampler for each thread that calls Sample.
class NeighborSampler {
 public:
  // `graph` must outlive the sampler.
  explicit NeighborSampler(Adjacency graph);

  // In hop h, each node that the hop before found keeps all its in-edges if it has at most
  // fanouts[h], and otherwise that many. Which ones depends on (key, node, fan-out) alone. `seeds`
  // must be distinct.
  //
  // Takes O(sampled edges) whatever the degrees, by Floyd's algorithm. The two cache misses of an
  // edge, in `neighbors` and in the relabelling, are made in passes of their own and prefetched.
  absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds, std::span<const int> fanouts,
                                  uint64_t key);

 private:
  void SampleHop(int fanout, uint64_t key, Subgraph& subgraph);
  void Relabel(std::span<int64_t> sources, std::vector<int64_t>& nodes);

  const Adjacency graph_;
  // Each node's local number, or -1. All -1 between calls.
  std::vector<int32_t> local_;
};

}  // namespace shardline
