#include "data/graph/graph.h"

#include <algorithm>
#include <numeric>

#include "common/random.h"
#include "common/status.h"

namespace shardline {
namespace {

// `for_each(add)` calls `add(node, value)` for every entry, and is run twice: a counting sort.
template <typename ForEach>
NodeLists GroupByNode(int64_t nodes, ForEach for_each) {
  NodeLists lists{.offsets = std::vector<int64_t>(nodes + 1)};
  for_each([&](int32_t node, int32_t) { ++lists.offsets[node + 1]; });
  std::partial_sum(lists.offsets.begin(), lists.offsets.end(), lists.offsets.begin());
  lists.values.resize(lists.offsets.back());
  std::vector<int64_t> ends = lists.offsets;
  for_each([&](int32_t node, int32_t value) { lists.values[ends[node]++] = value; });

  int64_t kept = 0;
  for (int64_t node = 0; node < nodes; ++node) {
    const auto first = lists.values.begin() + std::exchange(lists.offsets[node], kept);
    std::sort(first, lists.values.begin() + ends[node]);
    for (int32_t value : std::span(first, std::unique(first, lists.values.begin() + ends[node]))) {
      lists.values[kept++] = value;
    }
  }
  lists.offsets.back() = kept;
  lists.values.resize(kept);
  lists.values.shrink_to_fit();
  return lists;
}

NodeSplits DrawSplits(const Graph& graph, uint64_t seed) {
  std::vector<int32_t> labelled;
  for (int32_t node = 0; node < graph.nodes(); ++node) {
    if (!graph.labels[node].empty()) labelled.push_back(node);
  }
  Random(Key(seed, Fingerprint("split"))).Shuffle(std::span(labelled));
  const int64_t fifth = std::ssize(labelled) / 5;
  const auto end = labelled.end();
  return {
      {{labelled.begin(), end - 2 * fifth}, {end - 2 * fifth, end - fifth}, {end - fifth, end}}};
}

absl::Status CheckSplits(const Graph& graph) {
  std::vector<std::optional<Split>> homes(graph.nodes());
  for (Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    for (int32_t node : graph.nodes_of(split)) {
      const auto error = [&](const auto&... pieces) {
        return BadInput("node ", graph.keys[node], " is in the ", SplitName(split), " split ",
                        pieces...);
      };
      if (homes[node]) return error("and was already in the ", SplitName(*homes[node]), " split");
      if (graph.labels[node].empty() && !graph.multi_label) return error("but has no label");
      homes[node] = split;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> Graph::Build(GraphParts parts, const GraphView& view, uint64_t seed) {
  const GraphPart part = view.part;
  Graph graph{.part = part,
              .keys = std::move(parts.keys),
              .classes = parts.classes,
              .features = std::move(parts.features),
              .split_was_drawn = !parts.splits};
  graph.neighbors = GroupByNode(part.RowsAmong(graph.nodes()), [&](auto add) {
    for (const auto& [source, target] : parts.edges) {
      if (part.Owns(target)) add(part.RowOf(target), source);
      if (view.symmetry && part.Owns(source)) add(part.RowOf(source), target);
    }
  });
  parts.edges = decltype(parts.edges)();
  graph.labels = GroupByNode(graph.nodes(), [&](auto add) {
    for (const auto& [node, label] : parts.labels) add(node, label);
  });
  for (int64_t node = 0; node < graph.nodes(); ++node) {
    graph.multi_label |= graph.labels[node].size() > 1;
  }
  graph.splits = parts.splits ? *std::move(parts.splits) : DrawSplits(graph, seed);
  for (std::vector<int32_t>& split : graph.splits) std::ranges::sort(split);
  RETURN_IF_ERROR(CheckSplits(graph));
  const std::span train(graph.nodes_of(Split::kTrain));
  RETURN_IF_ERROR(graph.features.Select(part, train.first(view.normalize ? train.size() : 0)));
  return graph;
}

int64_t Graph::UndirectedEdges() const {
  int64_t count = 0;
  for (int32_t node = 0; node < nodes(); ++node) {
    for (int32_t other : neighbors[node]) {
      count += other <= node || !std::ranges::binary_search(neighbors[other], node);
    }
  }
  return count;
}

std::string Graph::Describe() const {
  return absl::StrCat(nodes(), " nodes, ", neighbors.values.size(), " directed edges",
                      part.whole() ? ", " : " in this part, ", features.dim, " features, ", classes,
                      multi_label ? " classes (multi-label)" : " classes",
                      split_was_drawn ? "; random split " : "; split ", splits[0].size(), "/",
                      splits[1].size(), "/", splits[2].size());
}

}  // namespace shardline
