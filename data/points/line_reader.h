#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "common/text_file.h"

namespace shardline {

// Reads the words of a file that has a text header, and then either more text or binary data.
class LineReader {
 public:
  // The file is binary if, in its header, a line's first word is `keyword` and its second begins
  // with "binary". Otherwise it may be in any encoding that ReadText knows.
  static absl::StatusOr<LineReader> Open(const std::filesystem::path& path,
                                         std::string_view keyword);

  // Moves to the next line that is neither blank nor a # comment. False at the end of the file.
  bool Next();
  const std::vector<std::string_view>& words() const { return words_; }
  // Whether the line's first word is `keyword`, in any letter case.
  bool BeginsWith(std::string_view keyword) const;

  // All that follows the line's end.
  std::string_view rest() const { return rest_; }

  // An error that names the line.
  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    return BadInput("line ", line_, ": ", pieces...);
  }

  // Fails unless the rest is long enough for `rows` lines of `words` words.
  absl::Status CheckRoom(int64_t rows, int64_t words) const;

 private:
  explicit LineReader(Text text);

  Text text_;
  std::string_view rest_;
  int64_t line_ = 0;
  std::vector<std::string_view> words_;
};

}  // namespace shardline
