#include "data/graph/node_labels.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "data/graph/matrix_files.h"

namespace shardline {
namespace {

bool IsNumber(std::string_view text, std::optional<double> wanted = std::nullopt) {
  double number = 0;
  return absl::SimpleAtod(text, &number) && number == wanted.value_or(number);
}

// Numbers the classes in the order of their names, so that the order of the rows does not matter.
class LabelCollector {
 public:
  void Add(uint64_t key, std::string_view name) {
    out.keys.push_back(key);
    const auto [entry, is_new] = numbers_.try_emplace(name, spellings_.size());
    if (is_new) spellings_.emplace_back(name);
    out.labels.push_back(entry->second);
  }

  // A node's row of a matrix that has a 0 or 1 for each class.
  absl::Status AddFlags(uint64_t key, std::span<const double> flags) {
    if (std::ranges::count(flags, 0) + std::ranges::count(flags, 1) != std::ssize(flags))
      return BadInput("expected a 0 or 1 for each class");
    Add(key, "");
    for (size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] == 1) Add(key, absl::StrCat(i));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<NodeLabels> Finish(const std::string& path, Reading& reading) && {
    RETURN_IF_ERROR(ClearMissing(path, reading));
    // A class is a number or a folded name. Checkpoints that keep no names rely on the order of the
    // names with only their ASCII letters folded.
    using Order = std::pair<std::optional<uint64_t>, std::string>;
    std::map<Order, int32_t> ordered;
    for (int32_t i = 0; i < std::ssize(spellings_); ++i) {
      const std::string& name = spellings_[i];
      if (!name.empty())
        ordered[{WholeNumber(name), absl::StrCat(absl::AsciiStrToLower(name), "\1", i)}] = i;
    }
    std::vector<int32_t> final_number(spellings_.size(), -1);
    absl::flat_hash_map<std::string, int32_t> classes;
    for (const auto& [order, i] : ordered) {
      const std::string name = order.first ? absl::StrCat(*order.first) : FoldCase(spellings_[i]);
      const auto [entry, is_new] = classes.try_emplace(name, classes.size());
      if (is_new) out.classes.push_back(name);
      final_number[i] = entry->second;
    }
    for (int32_t& label : out.labels) label = final_number[label];
    WarnOfLoneClasses(path, reading);
    return std::move(out);
  }

  NodeLabels out;

 private:
  // Among names, NA may be North America, and -1 beside only 1 may be the negative class.
  absl::Status ClearMissing(const std::string& path, Reading& reading) {
    const auto all = [&](auto is) {
      return std::ranges::all_of(spellings_,
                                 [&](auto& name) { return MeansMissing(name) || is(name); });
    };
    const bool numeric = all([](auto& name) { return IsNumber(name); });
    const bool signs = all([](auto& name) { return IsNumber(name, 1) || IsNumber(name, -1); });
    for (std::string& name : spellings_) {
      // PyTorch's losses pass over -100.
      if ((IsNumber(name, -100) || (IsNumber(name, -1) && !signs)) &&
          !reading.Says(path, "no_missing"))
        name.clear();
      if (name.empty() || (!IsNumber(name, -1) && !MeansMissing(name))) continue;
      const bool word = std::ranges::all_of(name, absl::ascii_isalpha) && FoldCase(name) != "nan";
      ASSIGN_OR_RETURN(
          const bool missing,
          reading.Either(path, absl::StrCat(": '", name, "'"), {"missing", "no label"},
                         {"no_missing", "a class", IsNumber(name, -1) || (word && !numeric)}));
      if (missing) name.clear();
    }
    return absl::OkStatus();
  }

  // A misspelt class name would otherwise pass for a class.
  void WarnOfLoneClasses(const std::string& path, Reading& reading) const {
    std::vector<int64_t> sizes(out.classes.size());
    for (int32_t label : out.labels) {
      if (label >= 0) ++sizes[label];
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] != 1 || WholeNumber(out.classes[i])) continue;
      return reading.Warn(path, ": ", std::ranges::count(sizes, 1), " of ", sizes.size(),
                          " classes have only one node, such as '", out.classes[i],
                          "'; is it misspelt?");
    }
  }

  std::vector<std::string> spellings_;
  absl::flat_hash_map<std::string, int32_t> numbers_;
};

bool HoldsOnlyFlags(const TextTable& table, std::span<const int> columns) {
  int64_t rows = 0;
  const absl::Status all = table.ForEachRow([&](TextTable::Cells cells) {
    ++rows;
    const auto is_flag = [&](int column) {
      const double x = table.Number(cells[column]).value_or(-1);
      return x == 0 || x == 1;
    };
    return std::ranges::all_of(columns, is_flag) ? absl::OkStatus() : BadInput("");
  });
  return all.ok() && rows > 2;
}

// Returns the columns of flags, if the table has one for each class instead of a column of labels.
absl::StatusOr<std::vector<int>> FindColumns(const GraphFiles& files, TextTable& table,
                                             Reading& reading, NodeLabels& out) {
  if (files.citations) reading.Assume(table.path(), "no_index");
  ASSIGN_OR_RETURN(std::vector<int> data, table.DataColumns(2, reading));
  std::optional<int>&id = out.id_column, &label = out.label_column;
  id = files.citations ? 0 : UsualIdColumn(table);
  if (!files.id_column.empty() && table.columns() > 1) {
    ASSIGN_OR_RETURN(id, table.Column(files.id_column));
  }
  if (id && table.columns() == 1) return BadInput(table.path(), " has ids but no labels");
  std::erase(data, id);
  if (data.size() > 1 && files.label_column.empty() && !files.citations &&
      (reading.Says(table.path(), "flags") || (!table.named() && HoldsOnlyFlags(table, data)))) {
    if (!id) id = table.index();
    reading.Note(table.path(), absl::StrCat("a flag for each of ", data.size(), " classes"));
    return data;
  }
  label = table.FindColumn({"label", "labels", "class", "target", "category", "page_type"});
  if (!files.label_column.empty() && table.columns() > 1) {
    ASSIGN_OR_RETURN(label, table.Column(files.label_column));
  } else if (!data.empty() &&
             (files.citations || data.size() == 1 ||
              (!label && !id && data.size() == 2 && !HoldsOnlyFlags(table, data)))) {
    label = data.back();
  }
  if (!label) {
    return reading.Ask(
        table.path(), ": name the column of labels with --label_column; ", table.ListColumns(),
        HoldsOnlyFlags(table, data) ? ". If each is a class, say --layout flags" : "");
  }
  if (id == label) return BadInput(table.path(), ": ids and labels cannot be the same column");
  std::erase(data, label);
  if (!id && !data.empty()) {
    // Two columns are ids and labels. In a wider table, the first may be a feature.
    ASSIGN_OR_RETURN(
        const bool has_ids,
        reading.Either(
            table.path(), absl::StrCat(": column ", data[0] + 1), {"ids", "the nodes' ids"},
            {"no_ids", "something else", data.size() > 1 || data[0] > *label || table.index()}));
    if (has_ids) id = data[0];
    if (!has_ids) reading.Doubt();
  }
  if (!id) id = table.index();
  if (table.named()) out.label_name = table.header()[*label];
  if (table.named() && id) out.id_name = table.header()[*id];
  table.Note({{id.value_or(*label), "id"}, {*label, "label"}}, reading);
  return std::vector<int>();
}

// In a file of one column, a blank line may stand for a node.
absl::StatusOr<bool> HasBlankRows(const TextTable& table, Reading& reading) {
  bool blank = false, gap = false;
  RETURN_IF_ERROR(table.ForEachList([&](TextTable::Cells cells) {
    gap |= std::exchange(blank, cells.empty()) && !cells.empty();
    return cells.size() > 1 ? BadInput("expected 1 column but found ", cells.size())
                            : absl::OkStatus();
  }));
  return reading.Either(table.path(), ": a blank line", {"blank_rows", "a node with no label", gap},
                        {"no_blank_rows", "nothing"});
}

absl::Status ReadTable(const GraphFiles& files, Reading& reading, LabelCollector& labels) {
  ASSIGN_OR_RETURN(TextTable table,
                   TextTable::Read(files.labels, reading, {{files.id_column, files.label_column}}));
  NodeLabels& out = labels.out;
  uint64_t row = 0;
  ASSIGN_OR_RETURN(const std::vector<int> flag_columns, FindColumns(files, table, reading, out));
  if (out.id_column) {
    NodeNames* const names = out.ids.names;
    ASSIGN_OR_RETURN(out.ids, NodeIds::Of(table, *out.id_column, reading));
    out.ids.names = names;
  }
  ASSIGN_OR_RETURN(const bool blank_rows,
                   table.columns() == 1 ? HasBlankRows(table, reading) : false);
  const auto add = [&](TextTable::Cells cells) -> absl::Status {
    ASSIGN_OR_RETURN(const uint64_t key,
                     out.id_column ? out.ids.Key(cells[*out.id_column]) : row++);
    std::vector<double> flags;
    for (int column : flag_columns) {
      ASSIGN_OR_RETURN(flags.emplace_back(), table.Number(cells[column]));
    }
    if (!flags.empty()) return labels.AddFlags(key, flags);
    labels.Add(key, cells.empty() ? "" : cells[out.label_column.value_or(0)]);
    return absl::OkStatus();
  };
  return blank_rows ? table.ForEachList(add) : table.ForEachRow(add);
}

absl::Status ReadArray(const GraphFiles& files, Reading& reading, LabelCollector& labels) {
  ASSIGN_OR_RETURN(const NpyArray array, ReadDenseMatrix(files.labels, "node_label"));
  ASSIGN_OR_RETURN(const std::vector<double> values, array.As<double>());
  const size_t width = array.shape().size() == 2 ? array.shape()[1] : 1;
  reading.Note(files.labels, width == 1 ? "a label for each node" : "a flag for each class");
  for (size_t i = 0; i < values.size(); i += width) {
    if (width == 1) labels.Add(i, absl::StrFormat("%.17g", values[i]));
    if (width > 1)
      RETURN_IF_ERROR(WithContext(labels.AddFlags(i / width, {&values[i], width}), array.name()));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<int> UsualIdColumn(const TextTable& table) {
  return table.FindColumn({"id", "node", "node_id"});
}

absl::StatusOr<NodeLabels> ReadNodeLabels(const GraphFiles& files, Reading& reading,
                                          NodeNames* names) {
  LabelCollector labels;
  labels.out.ids.names = names;
  if (files.labels.empty()) return labels.out;
  RETURN_IF_ERROR((IsMatrixFile(files.labels) ? ReadArray : ReadTable)(files, reading, labels));
  return std::move(labels).Finish(files.labels, reading);
}

}  // namespace shardline
