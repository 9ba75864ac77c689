#include <algorithm>

#include "common/random.h"
#include "common/status.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/numbering.h"
#include "ops/neighbor_sampler/neighbor_sampler_cuda.h"

namespace shardline::cuda {
namespace {

// Floyd's algorithm, with the CPU's draws. A thread has no room for a mark on each edge, so it
// searches its earlier picks, at a cost of fan-out² / 2.
__device__ void PickEdges(int32_t degree, Random random, int32_t count, Cell<1>* picks) {
  for (int32_t i = 0, last = degree - count; i < count; ++i, ++last) {
    auto pick = static_cast<int32_t>(count == degree ? i : random.Below(last + 1));
    for (int32_t earlier = 0; earlier < i && pick != last; ++earlier) {
      if (picks[earlier][0] == pick) pick = last;
    }
    picks[i][0] = pick;
  }
}

// `head`, and then `count` values of `tail(i)`.
template <typename Tail>
Array<int64_t> Extend(const Stream& stream, const Array<int64_t>& head, int64_t count, Tail tail) {
  const std::span<const int64_t> old = head.span();
  return Tabulate<int64_t>(stream, head.size() + count, [=] __device__(int64_t i) -> int64_t {
    return i < std::ssize(old) ? old[i] : tail(i - std::ssize(old));
  });
}

// The nodes so far are numbered again ahead of the hop's sources, and so keep their numbers.
absl::Status SampleHop(const Stream& stream, Adjacency graph, int fanout, uint64_t key,
                       Subgraph& subgraph) {
  const int64_t known = subgraph.nodes.size();
  const int64_t expanded = subgraph.offsets.size() - 1;
  const int64_t frontier = known - expanded;
  if (frontier == 0) return absl::OkStatus();
  const int64_t* const nodes = subgraph.nodes.data();
  const Array<int64_t> starts = Starts(stream, frontier, [=] __device__(int64_t i) {
    return std::min<int64_t>(fanout, graph.degree(nodes[expanded + i]));
  });
  const int64_t edges = Total(stream, starts);
  if (known + edges > kMaxRows) return BadInput("sampling: a hop has over 2^30 edges and nodes");

  const int64_t* const start = starts.data();
  const Array<Cell<1>> items = stream.Allocate<Cell<1>>(known + edges);
  ForEach(stream, known, [=, item = items.data()] __device__(int64_t i) {
    const int64_t node = nodes[i];
    item[i][0] = static_cast<int32_t>(node);
    if (i < expanded) return;
    const int64_t* const own = start + (i - expanded);
    const auto count = static_cast<int32_t>(own[1] - own[0]);
    Cell<1>* const picks = item + known + own[0];
    PickEdges(static_cast<int32_t>(graph.degree(node)), Random(Key(key, node)), count, picks);
    for (int32_t j = 0; j < count; ++j) {
      picks[j][0] = graph.neighbors[graph.offsets[node] + picks[j][0]];
    }
  });

  const Numbering<1> local = Number<1>(stream, items.span());
  const Cell<1>* const found = local.table.cells.data();
  const int32_t* const number = local.row_of_item.data();
  const int64_t before = subgraph.sources.size();
  subgraph.nodes = Tabulate<int64_t>(stream, local.table.cells.size(),
                                     [=] __device__(int64_t i) { return found[i][0]; });
  subgraph.offsets = Extend(stream, subgraph.offsets, frontier,
                            [=] __device__(int64_t i) { return before + start[i + 1]; });
  subgraph.sources = Extend(stream, subgraph.sources, edges,
                            [=] __device__(int64_t i) { return number[known + i]; });
  return absl::OkStatus();
}

absl::Status CheckSeeds(const Stream& stream, std::span<const int64_t> seeds, int64_t nodes) {
  const int64_t count = std::ssize(seeds);
  if (count > kMaxRows) return BadInput("sampling: there are over 2^30 seeds");
  const Array<Cell<1>> items = Tabulate<Cell<1>>(
      stream, count, [=] __device__(int64_t i) { return Cell<1>{static_cast<int32_t>(seeds[i])}; });
  const Array<int64_t> outside = MarkFirst(
      stream, count, [=] __device__(int64_t i) { return seeds[i] < 0 || seeds[i] >= nodes; });
  const Numbering<1> distinct = Number<1>(stream, items.span(), nullptr, outside.data());
  if (distinct.marked < 0 && distinct.table.cells.size() == count) return absl::OkStatus();
  const int32_t* const number = distinct.row_of_item.data();
  const Array<int64_t> bad = MarkFirst(stream, count, [=] __device__(int64_t i) {
    return seeds[i] < 0 || seeds[i] >= nodes || number[i] != i;
  });
  return BadSeed(stream.Read(seeds.data() + stream.Read(bad.data())), nodes);
}

}  // namespace

absl::StatusOr<Subgraph> SampleNeighbors(const Stream& stream, Adjacency graph,
                                         std::span<const int64_t> seeds,
                                         std::span<const int> fanouts, uint64_t key) {
  RETURN_IF_ERROR(ValidateFanouts(fanouts));
  RETURN_IF_ERROR(CheckSeeds(stream, seeds, graph.nodes()));
  Subgraph subgraph;
  subgraph.nodes =
      Tabulate<int64_t>(stream, std::ssize(seeds), [=] __device__(int64_t i) { return seeds[i]; });
  subgraph.within_hops = {std::ssize(seeds)};
  subgraph.offsets = stream.Filled<int64_t>(1, 0);
  for (int fanout : fanouts) {
    RETURN_IF_ERROR(SampleHop(stream, graph, fanout, key, subgraph));
    subgraph.within_hops.push_back(subgraph.nodes.size());
    subgraph.edges_within_hops.push_back(subgraph.sources.size());
  }
  return subgraph;
}

}  // namespace shardline::cuda
