// A graph for node classification. Nodes are numbered from 0 in the order of their keys.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "data/graph/features.h"
#include "data/reading.h"
#include "shardline/split.h"

namespace shardline {

inline constexpr int64_t kMaxNodes = std::numeric_limits<int32_t>::max();

// A list of numbers for each node, ascending and without repeats.
struct NodeLists {
  std::span<const int32_t> operator[](int64_t node) const {
    return std::span(values).subspan(offsets[node], offsets[node + 1] - offsets[node]);
  }

  std::vector<int64_t> offsets;
  std::vector<int32_t> values;
};

// The nodes of each Split.
using NodeSplits = std::array<std::vector<int32_t>, 3>;

// By key, the ids that are not whole numbers.
using NodeNames = absl::flat_hash_map<uint64_t, std::string>;

// What to make of a graph's files.
struct GraphView {
  // Whether an edge gives `part` an in-edge.
  bool Needs(int32_t source, int32_t target) const {
    return part.Owns(target) || (symmetry && part.Owns(source));
  }

  bool use_features = true;
  // Each edge also runs the other way.
  bool symmetry = true;
  // Standardise the features by the training nodes.
  bool normalize = false;
  // The nodes whose in-edges and features to keep.
  GraphPart part;
  // That of a trained network, to use instead of deriving one. If it does not fit the graph, that
  // is an error, unless `may_encode_afresh`.
  std::optional<GraphEncoding> encoding;
  bool may_encode_afresh = false;
  // Every node is in the test split, and the nodes' ids are kept. Labels are optional, and only
  // those of the files' own test split are kept, to be scored.
  bool to_predict = false;
};

// A graph as a reader finds it.
struct GraphParts {
  // For each node, a number that identifies it whatever else the files hold: its id if that is an
  // integer, and otherwise a fingerprint of it.
  std::vector<uint64_t> keys;
  // (source, target). Those that the view does not need may be missing.
  std::vector<std::pair<int32_t, int32_t>> edges;
  // (node, class).
  std::vector<std::pair<int32_t, int32_t>> labels;
  int classes = 0;
  // Empty if a class's number is its name.
  std::vector<std::string> class_names;
  Features features;
  // The names of their columns, in lower case. Empty unless a table's header gives them.
  std::vector<std::string> feature_names;
  std::optional<NodeSplits> splits;
  NodeNames names;
};

struct Graph {
  // Where `parts` has no splits, its labelled nodes are dealt 60/20/20 by `seed`.
  static absl::StatusOr<Graph> Build(GraphParts parts, const GraphView& view, uint64_t seed);

  int64_t nodes() const { return std::ssize(keys); }
  const std::vector<int32_t>& nodes_of(Split split) const {
    return splits[static_cast<int>(split)];
  }
  // Its id in the files. Needs `to_predict`.
  std::string NameOf(int64_t node) const;
  // Pairs of nodes that are joined in either direction, and self-loops. Needs the whole graph.
  int64_t UndirectedEdges() const;
  // A line for people.
  std::string Describe() const;
  // Whether they hold the same, as far as a fingerprint can tell.
  bool operator==(const Graph& other) const;

  // `neighbors` and `features` go by its rows, and the rest by node.
  GraphPart part;
  std::vector<uint64_t> keys;
  NodeNames names;
  // The sources of each node's in-edges.
  NodeLists neighbors;
  NodeLists labels;
  int classes = 0;
  bool multi_label = false;
  Features features;
  NodeSplits splits;
  bool split_was_drawn = false;
  GraphEncoding encoding;
  // Of what is trained on, before its encoding. Those of a graph's parts add up to that of the
  // whole.
  uint64_t fingerprint = 0;
  // How each of its files was read.
  Reading::Notes reading;
};

}  // namespace shardline
