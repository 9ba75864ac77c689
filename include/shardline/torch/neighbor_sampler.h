// GraphSAGE's neighbour sampling: uniform, without replacement, with relabelling. It runs on the
// graph's device, where the seeds must be too, and throws on bad arguments.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace shardline::ops {

// A node's local number is its position in `nodes`. The tensors are int64 vectors.
struct Neighborhood {
  // The seeds, then the nodes that each hop found.
  at::Tensor nodes;
  // The sampled in-edges of local node v come from sources[offsets[v] : offsets[v + 1]], in local
  // numbers, as SegmentMean takes them. `offsets` ends before the nodes of the last hop.
  at::Tensor sources;
  at::Tensor offsets;
  // The first within_hops[h] nodes are at most h hops from a seed.
  std::vector<int64_t> within_hops;
  // The first edges_within_hops[h] sources are those of the first h hops.
  std::vector<int64_t> edges_within_hops;
};

// Threads take turns, so give each its own to sample in parallel. A copy shares the original's
// turn.
class GraphSampler {
 public:
  // The in-edges of node v come from neighbors[offsets[v] : offsets[v + 1]]. Contiguous offsets of
  // int64 and neighbors of int32 are used where they are, and must not change.
  GraphSampler(const at::Tensor& offsets, const at::Tensor& neighbors);

  // In hop h, each node that the hop before found keeps at most fanouts[h] of its in-edges. Which
  // ones depends on (key, node, fan-out) alone. `seeds` must be distinct.
  Neighborhood Sample(const at::Tensor& seeds, const std::vector<int>& fanouts, uint64_t key) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace shardline::ops
