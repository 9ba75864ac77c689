#include "worker/loop/reports/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/log.h"

namespace shardline {
namespace {

constexpr absl::Duration kLogInterval = absl::Seconds(30);
constexpr absl::Duration kDrawInterval = absl::Milliseconds(100);
constexpr int64_t kEpochLines = 20;

}  // namespace

Progress::Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch,
                   int64_t steps_per_log)
    : first_step_(first_step),
      total_steps_(total_steps),
      steps_per_epoch_(std::max<int64_t>(steps_per_epoch, 1)),
      steps_per_log_(steps_per_log),
      terminal_(isatty(STDERR_FILENO) != 0),
      recent_loss_(std::nan("")) {}

Progress::~Progress() {
  if (terminal_) ShowTransientLine("");
}

void Progress::Record(int64_t step, int64_t samples, double loss) {
  samples_ += samples;
  loss_sum_ += loss * samples;
  const auto epoch_of = [&](int64_t s) { return (s - 1) / steps_per_epoch_ + 1; };
  const int64_t epochs_per_log = (epoch_of(total_steps_) - 1) / kEpochLines + 1;
  const bool due = steps_per_log_ > 0 ? step % steps_per_log_ == 0
                                      : step % (steps_per_epoch_ * epochs_per_log) == 0 ||
                                            Since(logged_) > kLogInterval;
  if (samples_ == 0) return;
  if (due || step == total_steps_) {
    LogInfo("epoch ", epoch_of(step), "/", epoch_of(total_steps_), "  step ", step, "/",
            total_steps_, "  ", Rates());
    recent_loss_ = loss_sum_ / samples_;
    logged_ = Now();
    drawn_ = {};
    samples_ = 0;
    loss_sum_ = 0;
  } else if (terminal_ && Since(drawn_) > kDrawInterval) {
    Draw(step);
  }
}

std::string Progress::Rates() const {
  const double rate = samples_ / absl::ToDoubleSeconds(Since(logged_));
  return absl::StrFormat("loss %.4f  %.*f samples/s", loss_sum_ / samples_, rate < 10 ? 2 : 0,
                         rate);
}

void Progress::Draw(int64_t step) {
  const absl::Duration left = Since(started_) / (step - first_step_) * (total_steps_ - step);
  DrawBar(static_cast<double>(step) / total_steps_,
          absl::StrFormat("%d/%d  %s  %v left", step, total_steps_, Rates(),
                          absl::Ceil(left, absl::Seconds(1))));
  drawn_ = Now();
}

}  // namespace shardline
