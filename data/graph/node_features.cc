#include "data/graph/node_features.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/json.h"
#include "common/text_file.h"
#include "data/graph/graph.h"
#include "data/graph/matrix_files.h"
#include "data/number.h"

namespace shardline {
namespace {

using Lists = std::vector<std::vector<double>>;

constexpr Reading::Meaning kValues = {"values", "the features' values"};
constexpr Reading::Meaning kIndices = {"indices", "the indices of those that are 1"};

Reading::Meaning If(Reading::Meaning meaning, bool possible) {
  meaning.possible = possible;
  return meaning;
}

bool IsIndexSet(const std::vector<double>& list) {
  const auto is_index = [](double x) { return x >= 0 && x <= kMaxNodes && x == std::trunc(x); };
  return std::ranges::all_of(list, is_index) &&
         std::set(list.begin(), list.end()).size() == list.size();
}

absl::StatusOr<Features> FromIndices(const Lists& lists, const std::string& path,
                                     Reading& reading) {
  double largest = -1;
  for (size_t row = 0; row < lists.size(); ++row) {
    if (!IsIndexSet(lists[row])) {
      return BadInput(path, ": its rows differ in length, as lists of feature indices do, but row ",
                      row + 1, " is not such a list; is the file cut short?");
    }
    for (double index : lists[row]) largest = std::max(largest, index);
  }
  ASSIGN_OR_RETURN(Features features,
                   WithContext(Features::Zeros(std::ssize(lists), largest + 1), path));
  for (size_t row = 0; row < lists.size(); ++row) {
    for (double index : lists[row]) features.values[row * features.dim + std::lround(index)] = 1;
  }
  reading.Note(path, std::string(kIndices.text));
  return features;
}

NodeFeatures InOrder(int64_t nodes, Features features, uint64_t first = 0) {
  NodeFeatures out{std::vector<uint64_t>(nodes), std::move(features)};
  std::iota(out.keys.begin(), out.keys.end(), first);
  return out;
}

absl::StatusOr<NodeFeatures> ReadJson(const std::string& path, NodeIds ids, Reading& reading) {
  ASSIGN_OR_RETURN(const Text text, ReadText(path));
  ASSIGN_OR_RETURN(const nlohmann::json root,
                   WithContext(ParseJson(text.view), path + " is cut short or is not JSON"));
  NodeFeatures out;
  Lists lists;
  for (const auto& [id, list] : root.items()) {
    const auto is_number = [](const nlohmann::json& value) { return value.is_number(); };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_number))
      return BadInput(path, ": the features of node '", id, "' are not a list of numbers");
    ASSIGN_OR_RETURN(out.keys.emplace_back(), WithContext(ids.Key(id), path));
    list.get_to(lists.emplace_back());
  }
  const size_t width = lists.empty() ? 0 : lists[0].size();
  const bool even = std::ranges::all_of(lists, [&](auto& list) { return list.size() == width; });
  const bool sets = std::ranges::all_of(lists, IsIndexSet);
  const bool ascending = sets && std::ranges::all_of(lists, std::ranges::is_sorted);
  ASSIGN_OR_RETURN(
      const bool values,
      reading.Either(path, ": its lists", If(kValues, even && !ascending), If(kIndices, sets)));
  if (!values || !even) {
    ASSIGN_OR_RETURN(out.features, FromIndices(lists, path, reading));
    return out;
  }
  out.features.dim = static_cast<int64_t>(width);
  for (const auto& list : lists) {
    for (double value : list)
      RETURN_IF_ERROR(WithContext(AppendFloat32(value, out.features.values), path));
  }
  reading.Note(path, std::string(kValues.text));
  return out;
}

absl::StatusOr<NodeFeatures> ReadIndexLists(const TextTable& table, size_t nodes,
                                            Reading& reading) {
  Lists lists;
  RETURN_IF_ERROR(table.ForEachList([&](TextTable::Cells cells) -> absl::Status {
    std::vector<double>& list = lists.emplace_back();
    for (std::string_view cell : cells) {
      ASSIGN_OR_RETURN(list.emplace_back(), table.Number(cell));
    }
    return absl::OkStatus();
  }));
  // A blank line is a node with no feature set, or just a blank line. The count tells which.
  while (lists.size() > nodes && lists.back().empty()) lists.pop_back();
  if (nodes > 0 && lists.size() > nodes) std::erase(lists, std::vector<double>());
  ASSIGN_OR_RETURN(Features features, FromIndices(lists, table.path(), reading));
  return InOrder(std::ssize(lists), std::move(features));
}

// Rows of one length are values, and a last row that is shorter has been cut.
absl::StatusOr<bool> HoldsValues(const TextTable& table, size_t nodes, Reading& reading) {
  std::vector<size_t> widths;
  RETURN_IF_ERROR(table.ForEachList([&](TextTable::Cells cells) {
    if (!cells.empty()) widths.push_back(cells.size());
    return absl::OkStatus();
  }));
  const bool even =
      widths.size() > 2 && std::equal(widths.begin() + 1, widths.end() - 1, widths.begin());
  const bool lists =
      !even && !table.named() && std::ranges::count(widths, table.columns()) < std::ssize(widths);
  return reading.Either(table.path(), ": its rows", If(kValues, !lists),
                        If(kIndices, lists || (widths.size() < nodes && table.header().empty())));
}

// A column that has no telling name holds ids if it names most of the labelled nodes.
absl::StatusOr<bool> HoldsIds(const TextTable& table, int column, const NodeLabels& labels,
                              Reading& reading) {
  absl::flat_hash_set<uint64_t> found;
  size_t rows = 0;
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) {
    found.insert(labels.ids.Key(cells[column]).value_or(0));
    ++rows;
    return absl::OkStatus();
  }));
  const auto named =
      std::ranges::count_if(labels.keys, [&](uint64_t key) { return found.contains(key); });
  // Without labels it can only be tried both ways.
  const bool unknown = labels.keys.empty();
  const bool covers = unknown ? found.size() == rows : 2 * named > std::ssize(labels.keys);
  // Beside an index, a column such as "rank" may well have every id's value once.
  const bool rival =
      table.index() && table.named() && !absl::StrContainsIgnoreCase(table.header()[column], "id");
  return reading.Either(
      table.path(), absl::StrCat(": column ", column + 1), {"ids", "the nodes' ids", covers},
      {"no_ids", "a feature", unknown || !covers || rival || 10 * found.size() < 9 * rows});
}

// Beside a label of another name, "class" is a feature. So is "y" beside "x".
std::optional<int> FindLabel(const TextTable& table, std::string_view name) {
  if (absl::EqualsIgnoreCase(name, "y") && table.FindColumn({"x"})) name = "";
  const bool generic = name.size() < 2 || absl::StartsWithIgnoreCase(name, "label");
  return table.FindColumn(
      {name, "label", "labels", generic ? "class" : "", generic ? "target" : ""});
}

// Names or positions, and ranges such as 3-10.
absl::StatusOr<std::vector<int>> ListedColumns(const TextTable& table, std::string_view list) {
  std::vector<int> columns;
  for (std::string_view item : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    const size_t dash = table.FindColumn({item}) ? item.npos : item.find('-');
    ASSIGN_OR_RETURN(int first, table.Column(item.substr(0, dash)));
    ASSIGN_OR_RETURN(const int last, table.Column(item.substr(dash + 1)));
    if (last < first) return BadInput("--feature_columns: ", item, " runs backwards");
    while (first <= last) columns.push_back(first++);
  }
  return columns;
}

absl::StatusOr<NodeFeatures> ReadTable(const GraphFiles& files, const NodeLabels& labels,
                                       Reading& reading) {
  ASSIGN_OR_RETURN(TextTable table,
                   TextTable::Read(files.features, reading, {{files.id_column, labels.id_name}}));
  std::error_code ignored;
  const bool shared = std::filesystem::equivalent(files.features, files.labels, ignored);
  if (!labels.id_column && !shared) {
    ASSIGN_OR_RETURN(const bool values, HoldsValues(table, labels.keys.size(), reading));
    if (!values) return ReadIndexLists(table, labels.keys.size(), reading);
  }
  ASSIGN_OR_RETURN(std::vector<int> columns, table.DataColumns(1, reading));
  const std::optional<int> label =
      shared ? labels.label_column : FindLabel(table, labels.label_name);
  std::erase(columns, label);
  std::optional<int> id = shared ? labels.id_column : table.FindColumn({labels.id_name});
  if (!id && !shared) id = UsualIdColumn(table);
  if (const auto given = table.Column(files.id_column); given.ok() && !shared) id = *given;
  if (!id && !shared && columns.size() > 1) {
    ASSIGN_OR_RETURN(const bool has_ids, HoldsIds(table, columns[0], labels, reading));
    if (has_ids) id = columns[0];
  }
  if (!id) id = table.index();
  std::erase(columns, id);
  if (!files.feature_columns.empty()) {
    ASSIGN_OR_RETURN(columns, ListedColumns(table, files.feature_columns));
  }

  std::vector<std::pair<int, std::string_view>> roles;
  if (id) roles.emplace_back(*id, "id");
  if (label) roles.emplace_back(*label, "label");
  for (int column : columns) roles.emplace_back(column, "feature");
  table.Note(roles, reading);
  NodeFeatures out{.features = {.dim = std::ssize(columns)}};
  for (int column : columns) {
    if (table.named()) out.names.push_back(FoldCase(table.header()[column]));
  }
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) -> absl::Status {
    ASSIGN_OR_RETURN(const uint64_t key, id ? labels.ids.Key(cells[*id]) : out.keys.size());
    out.keys.push_back(key);
    for (int column : columns) {
      const absl::StatusOr<double> value = table.Number(cells[column]);
      if (!value.ok()) {
        return BadInput(value.status().message(), "; if column ", column + 1,
                        " is not a feature, list those that are with --feature_columns");
      }
      RETURN_IF_ERROR(AppendFloat32(*value, out.features.values));
    }
    return absl::OkStatus();
  }));
  return out;
}

absl::StatusOr<NodeFeatures> ReadMatrix(const std::string& path, const NodeLabels& labels,
                                        Reading& reading) {
  ASSIGN_OR_RETURN(const MatrixFile file,
                   MatrixFile::Read(path, "node_feat", labels.keys, reading));
  reading.Note(path, absl::StrCat("a matrix with a row for each node from ", file.first_id));
  if (file.dense) {
    const std::vector<int64_t>& shape = file.dense->shape();
    if (shape.size() != 2 || shape[1] == 0) return BadInput(path, " is not a matrix");
    return InOrder(shape[0], {.dim = shape[1], .unread = file.dense});
  }
  ASSIGN_OR_RETURN(Features features, WithContext(Features::Of(file.sparse), path));
  return InOrder(file.sparse.rows, std::move(features), file.first_id);
}

}  // namespace

absl::StatusOr<NodeFeatures> ReadNodeFeatures(const GraphFiles& files, const NodeLabels& labels,
                                              Reading& reading) {
  const std::string path = files.features;
  if (absl::EndsWithIgnoreCase(path, ".json") || absl::EndsWithIgnoreCase(path, ".json.gz"))
    return ReadJson(path, labels.ids, reading);
  return IsMatrixFile(path) ? ReadMatrix(path, labels, reading) : ReadTable(files, labels, reading);
}

}  // namespace shardline
