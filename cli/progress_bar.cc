#include "cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/log.h"

namespace shardline::cli {
namespace {

constexpr absl::Duration kDrawInterval = absl::Milliseconds(100);
constexpr absl::Duration kLogInterval = absl::Seconds(10);

}  // namespace

ProgressBar::ProgressBar(std::string task, int64_t total)
    : task_(std::move(task)),
      total_(std::max<int64_t>(1, total)),
      terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (terminal_) ShowTransientLine("");
}

void ProgressBar::Advance(int64_t amount) {
  done_ = std::clamp<int64_t>(done_ + amount, 1, total_);
  if (Since(shown_) < (terminal_ ? kDrawInterval : kLogInterval)) return;
  shown_ = Now();
  const double share = static_cast<double>(done_) / static_cast<double>(total_);
  const absl::Duration left = absl::Ceil(Since(started_) * (1 / share - 1), absl::Seconds(1));
  const std::string text = absl::StrFormat("%s  %.0f%%  %v left", task_, 100 * share, left);
  terminal_ ? DrawBar(share, text) : LogInfo(text);
}

}  // namespace shardline::cli
