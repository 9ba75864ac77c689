// neighbor_sampler.h on a device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/cuda/stream.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"

namespace shardline::cuda {

// As shardline::Subgraph.
struct Subgraph {
  Array<int64_t> nodes;
  std::vector<int64_t> within_hops;
  Array<int64_t> offsets;
  Array<int64_t> sources;
  // The first edges_within_hops[h] sources are those of the first h hops.
  std::vector<int64_t> edges_within_hops = {0};
};

// The very subgraph of NeighborSampler::Sample. `fanouts` are on the host. Needs no memory for the
// nodes that it does not reach. Waits.
absl::StatusOr<Subgraph> SampleNeighbors(const Stream& stream, Adjacency graph,
                                         std::span<const int64_t> seeds,
                                         std::span<const int> fanouts, uint64_t key);

}  // namespace shardline::cuda
