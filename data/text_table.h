// The one reader of tables in text: CSV, TSV and columns between spaces, as people save them.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/text_file.h"
#include "data/row_scanner.h"

namespace shardline {

class TextTable {
 public:
  using Cells = std::span<const std::string_view>;
  using Visitor = absl::FunctionRef<absl::Status(Cells)>;

  // Works out the separator, and whether there are titles and a header, from the first rows.
  // `names` are column names that mark a header even in a table with no numbers.
  static absl::StatusOr<TextTable> Read(const std::filesystem::path& path,
                                        std::span<const std::string> names = {});

  static absl::StatusOr<TextTable> Parse(Text text, std::string path,
                                         std::span<const std::string> names = {});

  // Empty if there is none.
  const std::vector<std::string>& header() const { return header_; }
  int columns() const { return columns_; }
  const std::string& path() const { return path_; }

  // The column with the first of `names` that the header has, in any letter case.
  std::optional<int> FindColumn(std::initializer_list<std::string_view> names) const;
  // The column with this name, or else at this position counted from 1.
  absl::StatusOr<int> Column(std::string_view name) const;
  // The first column with data, passing over the nameless index that pandas writes.
  int FirstColumn() const;

  // Visits each row that is not blank, after checking that it has `columns()` cells. An error of
  // the visitor's is given the file and line.
  absl::Status ForEachRow(Visitor visit) const;
  // For rows of any length: visits blank ones too.
  absl::Status ForEachList(Visitor visit) const;

  // A finite number. It may have a decimal comma unless commas separate the cells.
  absl::StatusOr<double> Number(std::string_view cell) const;

 private:
  TextTable(std::string path, Text text, char separator);

  absl::Status FindFirstRow(std::span<const std::string> names);
  absl::Status Scan(Visitor visit) const;

  std::string path_;
  Text text_;
  // Just before the first row of data.
  RowScanner start_;
  std::vector<std::string> header_;
  int columns_ = 0;
};

}  // namespace shardline
