#include "data/graph/text_layouts.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "data/graph/matrix_files.h"
#include "data/graph/node_features.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

// A weight and a time may follow its ends. More nameless columns may be a whole adjacency matrix.
constexpr int kWidestEdge = 4;

// Numbers the nodes, then places what each file says about them.
class Assembler {
 public:
  // `keys` may repeat, and `origin` names the files that they came from.
  Assembler(std::vector<uint64_t> keys, NodeIds ids, std::string origin)
      : ids_(ids), origin_(std::move(origin)) {
    std::ranges::sort(keys);
    keys.erase(std::ranges::unique(keys).begin(), keys.end());
    parts.keys = std::move(keys);
    numbers_.reserve(parts.keys.size());
    for (uint64_t key : parts.keys) numbers_.emplace(key, numbers_.size());
  }

  template <typename Id>
  absl::StatusOr<int32_t> Find(uint64_t key, Id id) const {
    if (const auto found = numbers_.find(key); found != numbers_.end()) return found->second;
    return BadInput("node '", id, "' is not among the ", parts.keys.size(), " nodes of ", origin_);
  }
  absl::StatusOr<int32_t> Find(uint64_t id) const { return Find(id, static_cast<int64_t>(id)); }
  absl::StatusOr<int32_t> Find(std::string_view id) const {
    ASSIGN_OR_RETURN(const uint64_t key, ids_.Key(id));
    return Find(key, id);
  }

  template <typename Id>
  absl::Status AddEdge(Id from, Id to, const GraphView& view) {
    ASSIGN_OR_RETURN(const int32_t source, Find(from));
    ASSIGN_OR_RETURN(const int32_t target, Find(to));
    if (view.Needs(source, target)) parts.edges.emplace_back(source, target);
    return absl::OkStatus();
  }

  absl::Status SetLabels(const NodeLabels& labels, const fs::path& path, Reading& reading) {
    parts.classes = static_cast<int>(labels.classes.size());
    parts.class_names = labels.classes;
    std::vector<bool> listed(parts.keys.size());
    for (size_t row = 0; row < labels.keys.size(); ++row) {
      const int32_t node = numbers_.at(labels.keys[row]);
      listed[node] = true;
      if (labels.labels[row] >= 0) parts.labels.emplace_back(node, labels.labels[row]);
    }
    const int64_t missing = std::ranges::count(listed, false);
    const std::string gap = absl::StrCat(path.string(), " has no row for ", missing, " of the ",
                                         listed.size(), " nodes of ", origin_);
    // Without ids, a row that is lost moves all those below it.
    if (missing > 0 && !labels.id_column) return BadInput(gap, "; is it cut short?");
    if (missing > 0) reading.Warn(gap, "; they count as unlabelled");
    return absl::OkStatus();
  }

  absl::Status SetFeatures(NodeFeatures table, const fs::path& path) {
    parts.feature_names = std::move(table.names);
    if (table.keys == parts.keys) {
      parts.features = std::move(table.features);
      return absl::OkStatus();
    }
    const auto too_few = [&] {
      return BadInput(path.string(), " has features for only ", table.keys.size(), " of the ",
                      parts.keys.size(), " nodes of ", origin_, "; is it cut short?");
    };
    // An array's rows are in order, so it can only be too short.
    if (table.features.unread) return too_few();
    const int64_t dim = table.features.dim;
    ASSIGN_OR_RETURN(parts.features, Features::Zeros(std::ssize(parts.keys), dim));
    std::vector<bool> listed(parts.keys.size());
    for (int64_t row = 0; row < std::ssize(table.keys); ++row) {
      const int32_t node = numbers_.at(table.keys[row]);
      if (listed[node]) return BadInput(path.string(), ": row ", row + 1, " repeats a node's id");
      listed[node] = true;
      std::copy_n(table.features.values.begin() + row * dim, dim,
                  parts.features.values.begin() + node * dim);
    }
    return table.keys.size() == listed.size() ? absl::OkStatus() : too_few();
  }

  GraphParts parts;

 private:
  const NodeIds ids_;
  const std::string origin_;
  absl::flat_hash_map<uint64_t, int32_t> numbers_;
};

absl::StatusOr<std::pair<int, int>> EdgeColumns(TextTable& table,
                                                std::span<const std::string> names,
                                                Reading& reading) {
  if (table.columns() < 2) return BadInput(table.path(), ": an edge needs two columns");
  if (!names.empty()) {
    if (names.size() != 2) return BadInput("--edge_columns takes two names, as in source,target");
    ASSIGN_OR_RETURN(const int source, table.Column(names[0]));
    ASSIGN_OR_RETURN(const int target, table.Column(names[1]));
    return std::pair(source, target);
  }
  ASSIGN_OR_RETURN(const std::vector<int> data, table.DataColumns(2, reading));
  const auto source = table.FindColumn({"source", "src", "from", "id_1", "node_1", "u"});
  const auto target =
      table.FindColumn({"target", "dst", "dest", "destination", "to", "id_2", "node_2", "v"});
  if (source && target) return std::pair(*source, *target);
  if (data.size() < 2) return std::pair(0, 1);
  const size_t weights = table.FindColumn({"weight"}) == data.back() ? 1 : 0;
  if (table.named() ? data.size() - weights == 2 : data.size() <= kWidestEdge)
    return source == data[1] || target == data[0] ? std::pair(data[1], data[0])
                                                  : std::pair(data[0], data[1]);
  return reading.Ask(table.path(), ": name the two ends of an edge with --edge_columns; ",
                     table.ListColumns());
}

// PyTorch Geometric's edge_index is a row of sources above a row of targets. Returns those two
// rows, or none if the table is not such.
absl::StatusOr<std::vector<std::vector<std::string>>> EdgeIndex(TextTable& table,
                                                                Reading& reading) {
  std::vector<std::vector<std::string>> rows;
  const absl::Status two = table.ForEachRow([&](TextTable::Cells cells) {
    rows.emplace_back(cells.begin(), cells.end());
    return rows.size() > 2 ? BadInput("") : absl::OkStatus();
  });
  const bool possible = two.ok() && rows.size() == 2 && table.columns() > 2 && !table.named();
  ASSIGN_OR_RETURN(const bool by_row,
                   reading.Either(table.path(), ": an edge",
                                  {"rows", "a row", !possible || table.columns() <= kWidestEdge},
                                  {"columns", "a column", possible}));
  if (by_row) return decltype(rows)();
  if (rows.size() != 2)
    return BadInput(table.path(), ": expected a row of sources and one of targets");
  ASSIGN_OR_RETURN(const std::vector<int> data, table.DataColumns(table.columns(), reading));
  for (auto& row : rows) row.erase(row.begin(), row.begin() + data[0]);
  reading.Note(table.path(), "an edge in each column");
  return rows;
}

absl::Status ReadEdges(const GraphFiles& files, const GraphView& view, Reading& reading,
                       Assembler& graph) {
  const std::vector<std::string> names = absl::StrSplit(files.edge_columns, ',', absl::SkipEmpty());
  ASSIGN_OR_RETURN(TextTable table, TextTable::Read(files.edges, reading, names));
  if (!names.empty() || files.citations) reading.Assume(table.path(), "rows");
  ASSIGN_OR_RETURN(const auto index, EdgeIndex(table, reading));
  for (size_t i = 0; !index.empty() && i < index[0].size(); ++i)
    RETURN_IF_ERROR(
        WithContext(graph.AddEdge<std::string_view>(index[0][i], index[1][i], view), table.path()));
  if (!index.empty()) return absl::OkStatus();

  ASSIGN_OR_RETURN(auto ends, EdgeColumns(table, names, reading));
  if (files.citations) std::swap(ends.first, ends.second);
  table.Note({{ends.first, "source"}, {ends.second, "target"}}, reading);
  int64_t rows = 0, dangling = 0;
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) {
    const absl::Status added = graph.AddEdge(cells[ends.first], cells[ends.second], view);
    ++rows;
    dangling += !added.ok();
    return files.citations ? absl::OkStatus() : added;
  }));
  if (dangling == rows)
    return BadInput(table.path(), ": no citation joins two papers of ", files.labels.string());
  if (dangling > 0) {
    reading.Warn(table.path(), ": left out ", dangling, " of ", rows,
                 " citations, which name a paper that is not in ",
                 files.labels.filename().string());
  }
  return absl::OkStatus();
}

// The ids are in a column that is named as the labels' is, in the first, or in the index. A file of
// one line has nothing else.
absl::Status ForEachId(const fs::path& path, const NodeLabels& labels, Reading& reading,
                       absl::FunctionRef<absl::Status(std::string_view)> visit) {
  ASSIGN_OR_RETURN(TextTable table, TextTable::Read(path, reading, {{labels.id_name}}));
  ASSIGN_OR_RETURN(const std::vector<int> data, table.DataColumns(1, reading));
  int64_t rows = 0;
  absl::flat_hash_set<std::string> firsts;
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) {
    ++rows;
    if (table.index()) firsts.emplace(cells[data[0]]);
    return absl::OkStatus();
  }));
  std::optional<int> column = table.FindColumn({labels.id_name});
  if (!column) column = UsualIdColumn(table);
  if (!column && table.index() && table.named()) {
    ASSIGN_OR_RETURN(const bool first,
                     reading.Either(path, absl::StrCat(": column ", data[0] + 1),
                                    {"ids", "the nodes' ids", std::ssize(firsts) == rows},
                                    {"no_ids", "something else"}));
    if (!first) column = table.index();
    if (!first && std::ssize(firsts) == rows) reading.Doubt();
  }
  const int first = column.value_or(data[0]);
  std::vector<std::pair<int, std::string_view>> roles = {{first, "id"}};
  while (rows == 1 && table.header().empty() && std::ssize(roles) < table.columns())
    roles.emplace_back(roles.size(), "id");
  table.Note(roles, reading);
  return table.ForEachRow([&](TextTable::Cells cells) {
    absl::Status status;
    // pandas heads a lone index with "".
    for (const auto& role : roles) {
      if (cells.size() > 1 || !cells[0].empty()) status.Update(visit(cells[role.first]));
    }
    return status;
  });
}

absl::Status ReadSplits(const GraphFiles& files, const NodeLabels& labels, Reading& reading,
                        Assembler& graph) {
  // Only one split can begin with node 0. If pandas called the column so, it did in all of them.
  std::vector<fs::path> from_zero;
  for (const fs::path& path : files.splits) {
    if (!path.empty() && ReadText(path).value_or(Text()).view.starts_with("0\n"))
      from_zero.push_back(path);
  }
  const auto given = std::ssize(files.splits) - std::ranges::count(files.splits, fs::path());
  if (given == 0) return absl::OkStatus();
  for (const fs::path& path : from_zero) {
    if (given > 1 && !reading.Says(path, "header") && !reading.Says(path, "no_header"))
      reading.Assume(path, from_zero.size() > 1 ? "header" : "no_header");
  }
  NodeSplits& splits = graph.parts.splits.emplace();
  for (size_t i = 0; i < splits.size(); ++i) {
    if (files.splits[i].empty()) continue;
    RETURN_IF_ERROR(
        ForEachId(files.splits[i], labels, reading, [&](std::string_view id) -> absl::Status {
          ASSIGN_OR_RETURN(splits[i].emplace_back(), graph.Find(id));
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

// A network would learn to copy such a column, and score perfectly. Flags are let be, as one of
// them may well go with one of two classes.
absl::Status RefuseLabelsAsFeature(const GraphParts& parts, const fs::path& path,
                                   Reading& reading) {
  constexpr size_t kFewestToTell = 20;
  const auto& [dim, values, unread] = parts.features;
  if (parts.labels.size() < kFewestToTell || parts.classes < 2 ||
      std::ranges::all_of(values, [](float x) { return x == 0 || x == 1; })) {
    return absl::OkStatus();
  }
  for (int64_t j = 0; j < dim; ++j) {
    if (std::ranges::all_of(parts.labels, [&, dim = dim](const auto& each) {
          const float value = parts.features.values[each.first * dim + j];
          const std::string& name = parts.class_names[each.second];
          return name == absl::StrCat(value) || (value == 1 && name == "true") ||
                 (value == 0 && name == "false");
        })) {
      return reading.Ask(path.string(), ": feature ", j + 1, " equals the label of every node; ",
                         "list the columns to learn from with --feature_columns");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GraphParts> ReadGraphFiles(const GraphFiles& files, const GraphView& view,
                                          Reading& reading) {
  NodeNames names;
  ASSIGN_OR_RETURN(const NodeLabels labels,
                   ReadNodeLabels(files, reading, view.to_predict ? &names : nullptr));
  std::vector<uint64_t> keys = labels.keys;
  std::string origin = files.labels;
  if (!origin.empty() && !labels.id_column) origin += " (which counts from 0)";
  const auto add_nodes = [&](const std::vector<uint64_t>& more, const fs::path& path) {
    keys.insert(keys.end(), more.begin(), more.end());
    if (!more.empty() && path != files.labels)
      absl::StrAppend(&origin, origin.empty() ? "" : " and ", path.string());
  };
  NodeFeatures features;
  const bool with_features = view.use_features && !files.features.empty();
  if (with_features) {
    ASSIGN_OR_RETURN(features, ReadNodeFeatures(files, labels, reading));
    add_nodes(features.keys, files.features);
  }
  if (std::vector<uint64_t> nodes; !files.nodes.empty()) {
    RETURN_IF_ERROR(
        ForEachId(files.nodes, labels, reading, [&](std::string_view id) -> absl::Status {
          ASSIGN_OR_RETURN(nodes.emplace_back(), labels.ids.Key(id));
          return absl::OkStatus();
        }));
    add_nodes(nodes, files.nodes);
  }
  ASSIGN_OR_RETURN(const MatrixEdges matrix,
                   IsMatrixFile(files.edges) ? MatrixEdges::Read(files.edges, labels.keys, reading)
                                             : MatrixEdges());
  add_nodes(matrix.nodes, files.edges);

  if (files.labels.empty() && keys.empty()) {
    return BadInput("no file lists the nodes of ", files.edges.string(),
                    "; add labels.*, features.* or nodes.* beside it");
  }
  Assembler graph(std::move(keys), labels.ids, origin);
  if (!matrix.nodes.empty() && matrix.nodes != graph.parts.keys)
    return BadInput(files.edges.string(), " has only ", matrix.nodes.size(), " of the ",
                    graph.parts.keys.size(), " nodes of ", origin);
  if (with_features) RETURN_IF_ERROR(graph.SetFeatures(std::move(features), files.features));
  if (!files.labels.empty()) RETURN_IF_ERROR(graph.SetLabels(labels, files.labels, reading));
  for (const auto& [source, target] : matrix.ends)
    RETURN_IF_ERROR(WithContext(graph.AddEdge(source, target, view), files.edges.native()));
  if (!IsMatrixFile(files.edges)) RETURN_IF_ERROR(ReadEdges(files, view, reading, graph));
  RETURN_IF_ERROR(ReadSplits(files, labels, reading, graph));
  if (files.feature_columns.empty() && !IsMatrixFile(files.features))
    RETURN_IF_ERROR(RefuseLabelsAsFeature(graph.parts, files.features, reading));
  graph.parts.names = std::move(names);
  return std::move(graph.parts);
}

}  // namespace shardline
