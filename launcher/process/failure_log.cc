#include "launcher/process/failure_log.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/file.h"

namespace shardline {
namespace {

constexpr int kTailLines = 10;

std::string LastLines(const std::filesystem::path& path, int count) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  const std::string_view text = absl::StripTrailingAsciiWhitespace(file.ok() ? file->bytes() : "");
  size_t start = text.size();
  while (start > 0 && (text[start - 1] != '\n' || --count > 0)) --start;
  return std::string(text.substr(start));
}

// Whether `screen` ends with the error that `line` gives. A process that passes an error on puts
// where it came from in front.
bool ShowsAlready(std::string_view screen, std::string_view line) {
  if (absl::StrContains(screen, line)) return true;
  constexpr std::string_view kError = "shardline: error: ";
  const size_t start = screen.rfind(kError);
  if (start == std::string_view::npos || !absl::ConsumePrefix(&line, kError)) return false;
  const std::string_view shown = screen.substr(start + kError.size());
  return shown.ends_with(line) || line.ends_with(shown);
}

}  // namespace

void ShowEndOfLog(const Plan::Process& failed, const Plan::Process& shown) {
  if (ShowsAlready(LastLines(shown.log, kTailLines), LastLines(failed.log, 1))) return;
  std::cerr << "The end of " << failed.name() << "'s log:\n"
            << LastLines(failed.log, kTailLines) << '\n';
}

}  // namespace shardline
