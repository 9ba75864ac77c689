#include "data/graph/graph.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "common/file.h"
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

uint64_t FingerprintOf(const Graph& graph, const std::vector<std::string>& class_names) {
  const auto checksum = [](auto values) { return FileDigest::Of(AsBytes(values)).crc32c; };
  const std::span features(graph.features.values);
  const int64_t dim = graph.features.dim;
  uint64_t sum = 0;
  for (int64_t node = graph.part.index; node < graph.nodes(); node += graph.part.count) {
    const int64_t row = graph.part.RowOf(node);
    sum += Key(graph.keys[node], checksum(graph.neighbors[row]),
               checksum(features.subspan(row * dim, dim)));
  }
  for (int32_t node : graph.nodes_of(Split::kTrain)) {
    if (!graph.part.Owns(node)) continue;
    for (int32_t label : graph.labels[node])
      sum += Key(graph.keys[node], Fingerprint(class_names[label]));
  }
  return sum;
}

// Puts the features into the order of the `trained` names. Columns that have merely been renamed
// count by their position.
absl::Status OrderFeatures(const std::vector<std::string>& trained, GraphParts& parts) {
  const std::vector<std::string>& names = parts.feature_names;
  if (names == trained || names.size() != trained.size()) return absl::OkStatus();
  absl::flat_hash_map<std::string_view, size_t> places;
  for (size_t j = 0; j < names.size(); ++j) places[names[j]] = j;
  std::vector<size_t> sources(names.size());
  for (size_t j = 0; j < names.size(); ++j)
    sources[j] = trained[j] != names[j] && places.contains(trained[j]) ? places[trained[j]] : j;
  if (absl::flat_hash_set<size_t>(sources.begin(), sources.end()).size() < sources.size()) {
    return BadInput("its features are ", absl::StrJoin(names, ", "),
                    ", and the checkpoint was trained on ", absl::StrJoin(trained, ", "));
  }
  std::vector<float> row(names.size());
  for (auto next = parts.features.values.begin(); next != parts.features.values.end();) {
    std::ranges::transform(sources, row.begin(), [&](size_t j) { return next[j]; });
    next = std::ranges::copy(row, next).out;
  }
  return absl::OkStatus();
}

// Gives the labels and features of `parts` the numbers of a trained network, or changes nothing and
// fails.
absl::Status Adopt(const GraphEncoding& trained, GraphParts& parts) {
  if (!trained.mean.empty() && std::ssize(trained.mean) != parts.features.dim) {
    return BadInput("it has ", parts.features.dim, " features, and the checkpoint was trained on ",
                    trained.mean.size());
  }
  ASSIGN_OR_RETURN(const std::vector<int32_t> numbers, trained.Numbers(parts.class_names));
  RETURN_IF_ERROR(OrderFeatures(trained.feature_names, parts));
  for (auto& [node, label] : parts.labels) label = numbers[label];
  return absl::OkStatus();
}

// The view's encoding, or else a new one that has only the classes so far.
absl::StatusOr<GraphEncoding> EncodeLabels(const GraphView& view, GraphParts& parts) {
  for (int number = std::ssize(parts.class_names); number < parts.classes; ++number)
    parts.class_names.push_back(absl::StrCat(number));
  if (view.encoding) {
    absl::Status adopted = Adopt(*view.encoding, parts);
    if (adopted.ok()) return *view.encoding;
    if (!view.may_encode_afresh) return adopted;
  }
  return GraphEncoding{.classes = std::move(parts.class_names),
                       .feature_names = std::move(parts.feature_names)};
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

void TestAllNodes(Graph& graph) {
  graph.labels = GroupByNode(graph.nodes(), [&](auto add) {
    for (int32_t node : graph.nodes_of(Split::kTest)) {
      for (int32_t label : graph.labels[node]) add(node, label);
    }
  });
  graph.splits = {{{}, {}, std::vector<int32_t>(graph.nodes())}};
  std::iota(graph.splits.back().begin(), graph.splits.back().end(), 0);
}

}  // namespace

absl::StatusOr<Graph> Graph::Build(GraphParts parts, const GraphView& view, uint64_t seed) {
  const GraphPart part = view.part;
  ASSIGN_OR_RETURN(GraphEncoding encoding, EncodeLabels(view, parts));
  Graph graph{.part = part,
              .keys = std::move(parts.keys),
              .names = std::move(parts.names),
              .classes = static_cast<int>(encoding.classes.size()),
              .multi_label = encoding.multi_label,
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
  if (!view.to_predict) RETURN_IF_ERROR(CheckSplits(graph));
  encoding.multi_label = graph.multi_label;
  if (!view.normalize) {
    encoding.mean = encoding.scale = {};
  } else if (encoding.mean.empty() && (!view.encoding || view.may_encode_afresh)) {
    RETURN_IF_ERROR(graph.features.Measure(graph.nodes_of(Split::kTrain), encoding));
  }
  RETURN_IF_ERROR(graph.features.Select(part));
  graph.fingerprint = FingerprintOf(graph, encoding.classes);
  graph.features.Standardize(encoding);
  graph.encoding = std::move(encoding);
  if (view.to_predict) TestAllNodes(graph);
  return graph;
}

std::string Graph::NameOf(int64_t node) const {
  const auto name = names.find(keys[node]);
  return name == names.end() ? absl::StrCat(keys[node]) : name->second;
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

bool Graph::operator==(const Graph& other) const {
  const auto all = [](const Graph& g) {
    return std::tie(g.fingerprint, g.keys, g.labels.offsets, g.labels.values, g.splits);
  };
  return all(*this) == all(other);
}

std::string Graph::Describe() const {
  return absl::StrCat(nodes(), " nodes, ", neighbors.values.size(), " directed edges",
                      part.whole() ? ", " : " in this part, ", features.dim, " features, ", classes,
                      multi_label ? " classes (multi-label)" : " classes",
                      split_was_drawn ? "; random split " : "; split ", splits[0].size(), "/",
                      splits[1].size(), "/", splits[2].size());
}

}  // namespace shardline
