#include <algorithm>
#include <numeric>

#include "common/random.h"
#include "common/status.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"

namespace shardline {
namespace {

constexpr int64_t kPrefetchAhead = 32;

// Fills `picks` with distinct positions in [first, first + degree), each subset being equally
// likely. `taken` is scratch space, all zero before and after.
void PickEdges(int64_t first, int64_t degree, Random random, std::vector<uint8_t>& taken,
               std::span<int64_t> picks) {
  if (degree == std::ssize(picks)) return std::iota(picks.begin(), picks.end(), first);
  if (std::ssize(taken) < degree) taken.resize(degree);
  int64_t last = degree - std::ssize(picks);
  for (int64_t& pick : picks) {
    const auto drawn = static_cast<int64_t>(random.Below(last + 1));
    const int64_t chosen = taken[drawn] != 0 ? last : drawn;
    taken[chosen] = 1;
    pick = first + chosen;
    ++last;
  }
  for (int64_t pick : picks) taken[pick - first] = 0;
}

// Replaces each position with the neighbour that is there.
void LookUp(std::span<const int32_t> neighbors, std::span<int64_t> picks) {
  for (int64_t i = 0; i < std::ssize(picks); ++i) {
    if (i + kPrefetchAhead < std::ssize(picks)) {
      __builtin_prefetch(&neighbors[picks[i + kPrefetchAhead]]);
    }
    picks[i] = neighbors[picks[i]];
  }
}

}  // namespace

std::vector<int64_t> Subgraph::EdgesWithinHops() const {
  std::vector<int64_t> edges = {0};
  for (size_t hop = 0; hop + 1 < within_hops.size(); ++hop)
    edges.push_back(offsets[within_hops[hop]]);
  return edges;
}

absl::Status ValidateFanouts(std::span<const int> fanouts) {
  for (int fanout : fanouts) {
    if (fanout < 0) return BadInput("sampling: a fan-out of ", fanout, " is negative");
  }
  return absl::OkStatus();
}

absl::Status BadSeed(int64_t seed, int64_t nodes) {
  return BadInput("sampling: seed ", seed, " is repeated or is not one of the graph's ", nodes,
                  " nodes");
}

void SampleInEdges(Adjacency graph, std::span<const int64_t> rows, std::span<const int64_t> nodes,
                   int fanout, uint64_t key, std::vector<int64_t>& offsets,
                   std::vector<int64_t>& sources) {
  const size_t first_node = offsets.size();
  const int64_t first_edge = std::ssize(sources);
  int64_t end = first_edge;
  for (int64_t row : rows) offsets.push_back(end += std::min<int64_t>(fanout, graph.degree(row)));
  sources.resize(end);
  std::vector<uint8_t> taken;
  int64_t begin = first_edge;
  for (size_t i = 0; i < rows.size(); begin = end, ++i) {
    end = offsets[first_node + i];
    PickEdges(graph.offsets[rows[i]], graph.degree(rows[i]), Random(Key(key, nodes[i])), taken,
              std::span(sources).subspan(begin, end - begin));
  }
  LookUp(graph.neighbors, std::span(sources).subspan(first_edge));
}

NeighborSampler::NeighborSampler(Adjacency graph) : graph_(graph), local_(graph.nodes(), -1) {}

absl::StatusOr<Subgraph> NeighborSampler::Sample(std::span<const int64_t> seeds,
                                                 std::span<const int> fanouts, uint64_t key) {
  RETURN_IF_ERROR(ValidateFanouts(fanouts));
  Subgraph subgraph{.within_hops = {std::ssize(seeds)}, .offsets = {0}};
  absl::Status status;
  for (int64_t seed : seeds) {
    if (seed < 0 || seed >= std::ssize(local_) || local_[seed] >= 0) {
      status = BadSeed(seed, graph_.nodes());
      break;
    }
    local_[seed] = static_cast<int32_t>(subgraph.nodes.size());
    subgraph.nodes.push_back(seed);
  }
  if (status.ok()) {
    for (int fanout : fanouts) SampleHop(fanout, key, subgraph);
  }
  for (int64_t node : subgraph.nodes) local_[node] = -1;
  RETURN_IF_ERROR(status);
  return subgraph;
}

void NeighborSampler::SampleHop(int fanout, uint64_t key, Subgraph& subgraph) {
  const auto frontier = std::span(subgraph.nodes).subspan(subgraph.offsets.size() - 1);
  const size_t first_edge = subgraph.sources.size();
  SampleInEdges(graph_, frontier, frontier, fanout, key, subgraph.offsets, subgraph.sources);
  Relabel(std::span(subgraph.sources).subspan(first_edge), subgraph.nodes);
  subgraph.within_hops.push_back(std::ssize(subgraph.nodes));
}

void NeighborSampler::Relabel(std::span<int64_t> sources, std::vector<int64_t>& nodes) {
  auto count = static_cast<int32_t>(nodes.size());
  nodes.resize(count + sources.size());
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    if (i + kPrefetchAhead < std::ssize(sources)) {
      __builtin_prefetch(&local_[sources[i + kPrefetchAhead]]);
    }
    // Whether a node is new cannot be predicted, so this does the same stores either way.
    int32_t& local = local_[sources[i]];
    const bool is_new = local < 0;
    nodes[count] = sources[i];
    sources[i] = local = is_new ? count : local;
    count += is_new;
  }
  nodes.resize(count);
}

}  // namespace shardline
