#include "data/points/line_reader.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/file.h"

namespace shardline {
namespace {

// Far more than any real header, and a bound on what a damaged one can make a reader keep.
constexpr size_t kMaxHeaderBytes = 1 << 20;

}  // namespace

LineReader::LineReader(Text text)
    : text_(std::move(text)), rest_(absl::StripPrefix(text_.view, "\xef\xbb\xbf")) {}

absl::StatusOr<LineReader> LineReader::Open(const std::filesystem::path& path,
                                            std::string_view keyword) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  LineReader header({file.bytes().substr(0, kMaxHeaderBytes)});
  while (header.Next() && !header.BeginsWith(keyword)) {
  }
  if (header.words().size() > 1 && absl::StartsWithIgnoreCase(header.words()[1], "binary")) {
    return LineReader({file.bytes(), std::make_shared<MappedFile>(file)});
  }
  ASSIGN_OR_RETURN(Text text, ReadText(path));
  return LineReader(std::move(text));
}

bool LineReader::Next() {
  words_.clear();
  while (words_.empty() && !rest_.empty()) {
    std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    ++line_;
    while (!(line = absl::StripLeadingAsciiWhitespace(line)).empty()) {
      if (words_.empty() && line.starts_with('#')) break;
      words_.emplace_back(line.begin(), std::ranges::find_if(line, absl::ascii_isspace));
      line.remove_prefix(words_.back().size());
    }
  }
  return !words_.empty();
}

bool LineReader::BeginsWith(std::string_view keyword) const {
  return !words_.empty() && absl::EqualsIgnoreCase(words_[0], keyword);
}

absl::Status LineReader::CheckRoom(int64_t rows, int64_t words) const {
  // A word is at least a digit and a space, save the last.
  if (words == 0 || rows <= (std::ssize(rest_) + 1) / 2 / words) return absl::OkStatus();
  return BadInput("it is cut short: ", rows, " rows of ", words, " numbers cannot fit in the ",
                  rest_.size(), " bytes that are left");
}

}  // namespace shardline
