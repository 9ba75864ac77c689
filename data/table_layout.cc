#include "data/table_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/input_limits.h"
#include "data/number.h"

namespace shardline {
namespace {

constexpr size_t kSampleRows = 64;

constexpr auto kUsualNames = std::to_array<std::string_view>(
    {"id", "node", "node_id", "index", "source", "src", "from", "label", "class", "target"});
constexpr auto kMissingWords = std::to_array<std::string_view>(
    {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "\\n"});

// The comma comes late, as it also occurs within the numbers of files that use the others.
using Separator = std::pair<char, std::string_view>;
constexpr auto kSeparators = std::to_array<Separator>(
    {{'\t', "tab"}, {';', "semicolon"}, {'|', "bar"}, {',', "comma"}, {' ', "spaces"}});
constexpr Separator kComma = kSeparators[3], kSpaces = kSeparators[4];

enum Kind { kMissing = 0, kInteger = 1, kReal = 2, kNumber = kInteger | kReal, kWord = 4 };

struct Row {
  int size() const { return static_cast<int>(cells.size()); }
  int Count(int wanted) const {
    return std::ranges::count_if(kinds, [&](Kind kind) { return (kind & wanted) != 0; });
  }
  // The cells up to the last that is not empty.
  int filled() const {
    return cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                       [](const std::string& cell) { return !cell.empty(); });
  }

  std::vector<std::string> cells;
  std::vector<Kind> kinds;
  // Just past the row.
  RowScanner after;
};
using Rows = std::span<const Row>;

Kind KindOf(std::string_view cell, char separator) {
  if (MeansMissing(cell)) return kMissing;
  if (!ParseCell(cell, separator)) return kWord;
  return cell.find_first_not_of("-0123456789") == cell.npos ? kInteger : kReal;
}

// The first rows that are not blank. An error ends it early, and is reported by the full scan.
std::vector<Row> Sample(RowScanner scanner) {
  std::vector<Row> rows;
  for (int64_t cells = 0; rows.size() < kSampleRows && cells < kMaxColumns && !scanner.done() &&
                          scanner.Next().ok();) {
    if (scanner.cells().empty()) continue;
    cells += std::ssize(scanner.cells());
    Row& row =
        rows.emplace_back(Row{{scanner.cells().begin(), scanner.cells().end()}, {}, scanner});
    for (std::string_view cell : row.cells) row.kinds.push_back(KindOf(cell, scanner.separator()));
  }
  return rows;
}

// Without the lines that may be comments, unless there is little else.
std::vector<Row> Sample(std::string_view text, char separator) {
  std::vector<Row> rows = Sample(RowScanner(text, separator));
  return rows.size() > 1 ? rows : Sample(RowScanner(text, separator, /*marked_rows=*/true));
}

// The commonest number of cells; of equally common ones, that which is seen last.
int UsualWidth(Rows rows) {
  std::map<int, int> counts;
  int usual = 0;
  for (const Row& row : rows) {
    if (++counts[row.size()] >= counts[usual]) usual = row.size();
  }
  return usual;
}

// Whether a column has cells of these kinds, and no others but missing ones and copies of `header`.
bool HoldsOnly(Rows rows, int column, int kinds, const Row* header = nullptr) {
  int found = kMissing;
  for (const Row& row : rows) {
    if (column < row.size() && (header == nullptr || row.cells[column] != header->cells[column]))
      found |= row.kinds[column];
  }
  return found != kMissing && (found & ~kinds) == 0;
}

bool IsNumberedFrom(int next, Rows rows) {
  return rows.size() > 1 &&
         std::ranges::all_of(rows, [&](auto& row) { return row.cells[0] == absl::StrCat(next++); });
}

// Whether a word of `row` is also a value below it, as a class or a node's name would be.
bool Recurs(const Row& row, Rows below) {
  absl::flat_hash_set<std::string_view> words;
  for (int i = 0; i < row.size(); ++i) {
    if (row.kinds[i] == kWord) words.insert(row.cells[i]);
  }
  return std::ranges::any_of(below, [&](const Row& other) {
    return other.cells != row.cells &&
           std::ranges::any_of(other.cells, [&](auto& cell) { return words.contains(cell); });
  });
}

bool HasName(std::span<const std::string> cells, std::span<const std::string> names) {
  return std::ranges::any_of(cells, [&](std::string_view cell) {
    const auto same = [&](std::string_view name) { return absl::EqualsIgnoreCase(cell, name); };
    return KindOf(cell, ',') == kWord &&
           (std::ranges::any_of(kUsualNames, same) || std::ranges::any_of(names, same));
  });
}

// The first separator that gives all rows one width, or else the first that splits most of them.
absl::StatusOr<Separator> FindSeparator(std::string_view text, const std::string& path,
                                        Reading& reading) {
  std::optional<Separator> even, likely;
  bool or_comma = false;
  for (const Separator& separator : kSeparators) {
    if (reading.Says(path, separator.second)) return separator;
  }
  for (const Separator& separator : std::span(kSeparators).first(4)) {
    const std::vector<Row> rows = Sample(text, separator.first);
    // The first row is too wide, as the full scan will say.
    if (rows.empty() &&
        std::ranges::count(text.substr(0, text.find('\n')), separator.first) >= kMaxColumns)
      return separator;
    const auto split = std::ranges::count_if(rows, [](const Row& row) { return row.size() > 1; });
    if (split == 0 || 2 * split < std::ssize(rows)) continue;
    // Tabs may only pad the rows of a table that spaces separate.
    const Row& last = rows.back();
    if (separator.first == '\t' && last.filled() < 2 && absl::StrContains(last.cells[0], ' '))
      continue;
    if (!likely) likely = separator;
    if (std::ranges::count(rows, last.size(), &Row::size) < std::ssize(rows)) continue;
    if (even) or_comma = separator == kComma && even->first != '\t';
    if (!even) even = separator;
  }
  const Separator found = even.value_or(likely.value_or(kSpaces));
  // Commas within numbers are decimal marks. A .csv of one column may have spaces in its words.
  const std::vector<Row> rows = Sample(text, found.first);
  const auto wordy = [](const Row& row) { return row.Count(kNumber) == 0; };
  const auto comma_in_word = [](const Row& row) {
    return absl::StrContains(row.cells[0], ',') && row.kinds[0] == kWord;
  };
  or_comma = found != kSpaces
                 ? or_comma && std::ranges::any_of(rows, comma_in_word)
                 : absl::EndsWithIgnoreCase(path, ".csv") &&
                       std::ranges::all_of(rows | std::views::drop(1), wordy) &&
                       std::ranges::any_of(rows, [](const Row& row) { return row.size() > 1; });
  ASSIGN_OR_RETURN(const bool keep,
                   reading.Either(path, ": the separator", {found.second, found.second},
                                  {"comma", "comma", or_comma}));
  return keep ? found : kComma;
}

// Whether lines such as "#2020,1" are rows. Only those that have the table's width can be.
absl::StatusOr<bool> HasMarkedRows(std::string_view text, char separator, const std::string& path,
                                   Reading& reading) {
  const int width = UsualWidth(Sample(text, separator));
  std::string subject;
  bool tags = false;
  for (char mark : {'#', '%'}) {
    for (size_t at = text.find(mark); at != text.npos && !tags; at = text.find(mark, at + 1)) {
      if (at > 0 && text[at - 1] != '\n') continue;
      const std::string_view line = text.substr(at, text.find('\n', at) - at);
      RowScanner row(line, separator, /*marked_rows=*/true);
      if (!row.Next().ok() || row.cells().empty() || std::ssize(row.cells()) != width) continue;
      tags = line.size() > 1 && absl::ascii_isalpha(line[1]);
      if (!subject.empty()) continue;
      subject = absl::StrCat(":", 1 + std::ranges::count(text.substr(0, at), '\n'), ": '",
                             line.substr(0, 40), "'");
    }
  }
  return reading.Either(path, subject, {"no_comments", "a row", !subject.empty()},
                        {"comments", "a comment", !tags});
}

struct Verdict {
  bool data;
  bool header;
};
constexpr Verdict kData = {true, false}, kHeader = {false, true}, kEither = {true, true};

// What a first row can be. pandas leaves its index without a name, and calls nameless columns 0, 1,
// 2 and so on, but it writes no comments.
Verdict Classify(const Row& row, Rows below, std::span<const std::string> names, bool commented) {
  const int numbers = row.Count(kNumber), blanks = row.filled() - row.Count(kNumber | kWord);
  bool numbered = !commented && numbers > 0, above_numbers = false, unlike = false;
  for (int column = 0, next = 0; column < row.size(); ++column) {
    const Kind kind = row.kinds[column];
    if ((kind & kNumber) != 0) numbered &= row.cells[column] == absl::StrCat(next++);
    above_numbers |= kind == kWord && HoldsOnly(below, column, kNumber, &row);
    unlike |= kind == kInteger && HoldsOnly(below, column, kReal | kWord);
  }
  const bool named =
      HasName(std::span(row.cells).first(numbered || numbers == 0 ? row.size() : 1), names);
  const bool recurs = Recurs(row, below);
  if (named) return {recurs, true};
  if (below.empty() || recurs || row.filled() == 0) return kData;
  if (above_numbers && (numbers == 0 || numbered)) return kHeader;
  if (row.cells[0].empty()) {
    if (std::ranges::any_of(below, [](const Row& each) { return each.cells[0].empty(); }))
      return kData;
    if (IsNumberedFrom(0, below) && (numbers == 0 || numbered || unlike)) return kHeader;
    if (blanks > 1 || (numbers > 0 && !numbered)) return kData;
    return numbers == 0 || row.Count(kWord) == 0 ? kHeader : kEither;
  }
  if (blanks > 0 || (numbers == 0 && std::ranges::count(below, row.cells, &Row::cells) > 0))
    return kData;
  if (numbers == 0 || above_numbers) return kEither;
  if (!numbered) return kData;
  if (numbers == 1 && row.size() > 1) return unlike ? kEither : kData;
  if (unlike) return kHeader;
  // NumPy and NetworkX put spaces between cells, and often begin with the edge from 0 to 1.
  return numbers == 2 && row.after.separator() == kSpaces.first ? kData : kEither;
}

// Words that do not have the shape of the table below them. A spreadsheet pads its title with empty
// cells, so a lone first cell is one too if a header or numbers follow.
bool IsTitle(const Row& row, Rows below, std::span<const std::string> names) {
  if (below.empty() || row.kinds[0] != kWord) return false;
  if (row.size() != UsualWidth(below)) return !Recurs(row, below) || HasName(below[0].cells, names);
  return row.filled() == 1 && below.back().filled() > 1 &&
         (!Classify(below[0], below.subspan(1), names, false).data || HoldsOnly(below, 0, kNumber));
}

// NumPy writes a header as a comment.
std::vector<std::string> NamesInComment(std::string_view text, int width,
                                        std::span<const std::string> names) {
  std::string_view last;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, "# ")) break;
    last = line;
  }
  std::vector<std::string> words =
      absl::StrSplit(last, absl::ByAnyChar(",;| \t"), absl::SkipEmpty());
  // Unlike a name, "from" also begins sentences.
  if (words.empty() || std::ssize(words) != width || words[0] == "from" || !HasName(words, names))
    words.clear();
  return words;
}

}  // namespace

bool MeansMissing(std::string_view cell) {
  return std::ranges::any_of(
      kMissingWords, [&](std::string_view word) { return absl::EqualsIgnoreCase(cell, word); });
}

absl::StatusOr<TableLayout> TableLayout::Find(std::string_view text, const std::string& path,
                                              std::span<const std::string> names,
                                              Reading& reading) {
  ASSIGN_OR_RETURN(const Separator separator, FindSeparator(text, path, reading));
  ASSIGN_OR_RETURN(const bool marked_rows, HasMarkedRows(text, separator.first, path, reading));
  TableLayout layout{
      .start = RowScanner(text, separator.first, marked_rows),
      .description = absl::StrCat(absl::StripSuffix(separator.second, "s"), "-separated",
                                  marked_rows ? ", # may begin a row" : "")};
  std::vector<Row> sample = Sample(layout.start);
  std::span<Row> rows = sample;
  const auto take = [&](std::string_view what) {
    absl::StrAppend(&layout.description, ", ", what, " on line ", rows[0].after.line());
    layout.start = rows[0].after;
    rows = rows.subspan(1);
  };
  // R leaves out the cell above its row names.
  if (IsNumberedFrom(1, rows.empty() ? rows : rows.subspan(1)) && rows[0].size() > 1 &&
      rows[0].Count(kWord) == rows[1].size() - 1 && rows[0].size() < rows[1].size()) {
    rows[0].cells.emplace(rows[0].cells.begin());
    rows[0].kinds.insert(rows[0].kinds.begin(), kMissing);
  }
  while (!rows.empty() && IsTitle(rows[0], rows.subspan(1), names)) take("title");
  if (rows.empty()) return layout;

  const bool commented = !marked_rows && (text.starts_with('#') || text.starts_with('%'));
  const bool range =
      rows[0].size() == 1 && IsNumberedFrom(0, rows) && !absl::StrContainsIgnoreCase(path, ".csv");
  const Verdict verdict = range ? kData : Classify(rows[0], rows.subspan(1), names, commented);
  const std::string subject = absl::StrCat(":", rows[0].after.line(), ": '",
                                           absl::StrJoin(rows[0].cells, " ").substr(0, 40), "'");
  ASSIGN_OR_RETURN(const bool data,
                   reading.Either(path, subject, {"no_header", "a row of data", verdict.data},
                                  {"header", "a header", verdict.header}));
  if (data) {
    const int usual = UsualWidth(rows);
    for (const Row& row : rows) {
      if (row.size() == usual) layout.columns = std::max(layout.columns, row.filled());
    }
    layout.header = NamesInComment(text, layout.columns, names);
    layout.description += layout.header.empty() ? ", no header" : ", header in a comment";
    return layout;
  }
  // A second row of words above numbers has the columns' units, or their real names.
  do {
    if (layout.header.empty() || HasName(rows[0].cells, names))
      layout.header.assign(rows[0].cells.begin(), rows[0].cells.begin() + rows[0].filled());
    take("header");
  } while (rows.size() > 1 && rows[0].Count(kNumber) == 0 &&
           HoldsOnly(rows.subspan(1), 0, kNumber) &&
           (rows[0].kinds[0] == kMissing || HasName(rows[0].cells, names)) &&
           !Classify(rows[0], rows.subspan(1), names, true).data);
  layout.columns = rows.empty() ? 0 : static_cast<int>(layout.header.size());
  return layout;
}

}  // namespace shardline
