#include "data/text_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/input_limits.h"
#include "common/log.h"
#include "data/number.h"

namespace shardline {
namespace {

constexpr size_t kSampleRows = 64;

constexpr auto kUsualNames = std::to_array<std::string_view>(
    {"id", "node", "node_id", "index", "source", "src", "from", "label", "class", "target"});

std::optional<double> ParseNumber(std::string_view cell, char separator) {
  // Between commas, a quoted "1,000" is more likely to mean a thousand than one.
  if (separator == ',' && absl::StrContains(cell, ',')) return std::nullopt;
  double value = 0;
  if (!ParseFloat(cell, value) || !std::isfinite(value)) return std::nullopt;
  return value;
}

struct SampleRow {
  // The cells up to the last that is not empty.
  int filled() const {
    return cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                       [](const std::string& cell) { return !cell.empty(); });
  }

  std::vector<std::string> cells;
  std::vector<bool> numeric;
  // Just past the row.
  RowScanner after;
};

// The first rows that are not blank. An error ends it early, and is reported by the full scan.
std::vector<SampleRow> Sample(RowScanner scanner) {
  std::vector<SampleRow> rows;
  int64_t cells = 0;
  while (rows.size() < kSampleRows && cells < kMaxColumns && !scanner.done() &&
         scanner.Next().ok()) {
    if (scanner.cells().empty()) continue;
    cells += std::ssize(scanner.cells());
    SampleRow& row = rows.emplace_back(SampleRow{.after = scanner});
    for (std::string_view cell : scanner.cells()) {
      row.cells.emplace_back(cell);
      row.numeric.push_back(ParseNumber(cell, scanner.separator()).has_value());
    }
  }
  return rows;
}

// The first separator that gives all rows one width, or else the first that splits most of them.
// The comma comes last, as it also occurs within the numbers of files that use the others.
char FindSeparator(std::string_view text) {
  std::optional<char> likely;
  for (char separator : {'\t', ';', '|', ','}) {
    const std::vector<SampleRow> rows = Sample(RowScanner(text, separator));
    // The first row is too wide, as the full scan will say.
    if (rows.empty() &&
        std::ranges::count(text.substr(0, text.find('\n')), separator) >= kMaxColumns)
      return separator;
    const auto width = [](const SampleRow& row) { return row.cells.size(); };
    const auto split = std::ranges::count_if(rows, [&](auto& row) { return width(row) > 1; });
    if (split == 0 || 2 * split < std::ssize(rows)) continue;
    // Tabs may only pad the rows of a table that spaces separate.
    if (separator == '\t' && rows.back().filled() < 2 &&
        absl::StrContains(rows.back().cells[0], ' ')) {
      continue;
    }
    if (std::ranges::count(rows, width(rows[0]), width) == std::ssize(rows)) return separator;
    if (!likely) likely = separator;
  }
  return likely.value_or(RowScanner::kBlanks);
}

// The commonest number of cells; of equally common ones, that which is seen last.
size_t UsualWidth(std::span<const SampleRow> rows) {
  std::map<size_t, int> counts;
  size_t usual = 0;
  for (const SampleRow& row : rows) {
    if (++counts[row.cells.size()] >= counts[usual]) usual = row.cells.size();
  }
  return usual;
}

bool IsMostlyNumeric(std::span<const SampleRow> rows, size_t column) {
  const auto numeric = [&](auto& row) {
    return column < row.numeric.size() && row.numeric[column];
  };
  return 2 * std::ranges::count_if(rows, numeric) > std::ssize(rows);
}

bool LooksLikeRowWithoutId(const SampleRow& row) {
  return row.cells[0].empty() && std::ranges::count(row.numeric, true) > 0;
}

bool IsHeader(const SampleRow& row, std::span<const SampleRow> below,
              std::span<const std::string> names) {
  const auto is_name = [&](std::string_view cell) {
    const auto same = [&](std::string_view name) { return absl::EqualsIgnoreCase(cell, name); };
    return std::ranges::any_of(kUsualNames, same) || std::ranges::any_of(names, same);
  };
  // Columns may be named by numbers, but not the first. It may have no name, as pandas leaves its
  // index, and pandas numbers the others from 0. Any other number there is a row that lacks its id.
  if (std::ranges::count(row.numeric, true) > 0) {
    if (!row.cells[0].empty()) return is_name(row.cells[0]);
    return (row.cells[1] == "0" || !row.numeric[1]) && !below.empty() && !below[0].cells[0].empty();
  }
  if (std::ranges::any_of(row.cells, [&](auto& cell) { return !cell.empty() && is_name(cell); })) {
    return true;
  }
  // Words above numbers, unless one of them recurs below as a class would.
  bool above_numbers = false;
  for (size_t column = 0; column < row.cells.size(); ++column) {
    const std::string& cell = row.cells[column];
    if (cell.empty()) continue;
    const auto repeats = [&](const SampleRow& other) {
      return other.cells != row.cells && column < other.cells.size() && other.cells[column] == cell;
    };
    if (std::ranges::any_of(below, repeats)) return false;
    above_numbers |= IsMostlyNumeric(below, column);
  }
  return above_numbers;
}

// Words that do not have the shape of the table below them. A spreadsheet pads its title with empty
// cells, so a lone first cell is one too if a header or numbers follow.
bool IsTitle(const SampleRow& row, std::span<const SampleRow> below,
             std::span<const std::string> names) {
  if (below.empty() || row.numeric[0]) return false;
  if (row.cells.size() != UsualWidth(below)) return true;
  return row.filled() == 1 && below.back().filled() > 1 &&
         (IsHeader(below[0], below.subspan(1), names) || IsMostlyNumeric(below, 0));
}

}  // namespace

TextTable::TextTable(std::string path, Text text, char separator)
    : path_(std::move(path)), text_(std::move(text)), start_(text_.view, separator) {}

absl::StatusOr<TextTable> TextTable::Read(const std::filesystem::path& path,
                                          std::span<const std::string> names) {
  ASSIGN_OR_RETURN(Text text, ReadText(path));
  return Parse(std::move(text), path.string(), names);
}

absl::StatusOr<TextTable> TextTable::Parse(Text text, std::string path,
                                           std::span<const std::string> names) {
  const char separator = FindSeparator(text.view);
  TextTable table(std::move(path), std::move(text), separator);
  RETURN_IF_ERROR(table.FindFirstRow(names));
  return table;
}

absl::Status TextTable::FindFirstRow(std::span<const std::string> names) {
  const std::vector<SampleRow> sample = Sample(start_);
  std::span<const SampleRow> rows = sample;
  for (; !rows.empty(); rows = rows.subspan(1)) {
    const SampleRow& row = rows[0];
    if (header_.empty() && IsTitle(row, rows.subspan(1), names)) {
      LogInfo(path_, ":", row.after.line(), ": taken for a title, and skipped");
    } else if (IsHeader(row, rows.subspan(1), names) &&
               (header_.empty() || (!LooksLikeRowWithoutId(row) && IsMostlyNumeric(rows, 0)))) {
      header_.assign(row.cells.begin(), row.cells.begin() + row.filled());
    } else {
      break;
    }
    start_ = row.after;
  }
  if (rows.empty()) {
    RETURN_IF_ERROR(Scan([](Cells) { return absl::OkStatus(); }));
    return BadInput(path_, " has no rows of data");
  }
  columns_ = static_cast<int>(header_.size());
  if (header_.empty()) {
    const size_t usual = UsualWidth(rows);
    for (const SampleRow& row : rows) {
      if (row.cells.size() == usual) columns_ = std::max(columns_, row.filled());
    }
  }
  return absl::OkStatus();
}

std::optional<int> TextTable::FindColumn(std::initializer_list<std::string_view> names) const {
  for (std::string_view name : names) {
    for (int column = 0; column < std::ssize(header_); ++column) {
      if (absl::EqualsIgnoreCase(header_[column], name)) return column;
    }
  }
  return std::nullopt;
}

absl::StatusOr<int> TextTable::Column(std::string_view name) const {
  if (const std::optional<int> named = FindColumn({name})) return *named;
  int position = 0;
  if (absl::SimpleAtoi(name, &position) && position >= 1 && position <= columns_) {
    return position - 1;
  }
  return BadInput(path_, " has no column '", name, "'; ",
                  header_.empty() ? absl::StrCat("it has no header, so count from 1 to ", columns_)
                                  : "its columns are " + absl::StrJoin(header_, ", "));
}

int TextTable::FirstColumn() const { return columns_ > 2 && FindColumn({""}) == 0 ? 1 : 0; }

absl::Status TextTable::Scan(Visitor visit) const {
  for (RowScanner scanner = start_; !scanner.done();) {
    absl::Status status = scanner.Next();
    if (status.ok()) status = visit(scanner.cells());
    if (!status.ok()) return WithContext(status, absl::StrCat(path_, ":", scanner.line()));
  }
  // A file that was cut within its last number shows no other sign of it.
  if (!text_.view.ends_with('\n'))
    LogWarning(path_, " ends in the middle of a line; is it cut short?");
  return absl::OkStatus();
}

absl::Status TextTable::ForEachRow(Visitor visit) const {
  return Scan([&](Cells cells) {
    if (cells.empty()) return absl::OkStatus();
    while (std::ssize(cells) > columns_ && cells.back().empty()) {
      cells = cells.first(cells.size() - 1);
    }
    if (std::ssize(cells) == columns_) return visit(cells);
    return BadInput("expected ", columns_, " columns but found ", cells.size(),
                    std::ssize(cells) < columns_ ? "; is the file cut short?" : "");
  });
}

absl::Status TextTable::ForEachList(Visitor visit) const {
  return Scan([&](Cells cells) {
    while (!cells.empty() && cells.back().empty()) cells = cells.first(cells.size() - 1);
    return visit(cells);
  });
}

absl::StatusOr<double> TextTable::Number(std::string_view cell) const {
  if (const std::optional<double> number = ParseNumber(cell, start_.separator())) return *number;
  return BadInput("expected a finite number, not '", cell, "'");
}

}  // namespace shardline
