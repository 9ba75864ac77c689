#pragma once

#include <cstdint>
#include <string>

#include "common/mutex.h"

namespace shardline {

// Shows how training goes: a bar on a terminal, and log lines everywhere.
class Progress {
 public:
  // A line is logged every `steps_per_log` steps. If that is 0: after an epoch or some seconds, but
  // after at most about twenty of the epochs.
  Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch, int64_t steps_per_log);
  ~Progress();

  // `step` counts from 1. One that was skipped has no samples.
  void Record(int64_t step, int64_t samples, double loss);

  // The mean over the steps since the last log line, or else over those of that line. NaN if there
  // were none.
  double recent_loss() const { return samples_ > 0 ? loss_sum_ / samples_ : recent_loss_; }

 private:
  std::string Rates() const;
  void Draw(int64_t step);

  const int64_t first_step_;
  const int64_t total_steps_;
  const int64_t steps_per_epoch_;
  const int64_t steps_per_log_;
  const bool terminal_;
  const Deadline started_ = Now();
  Deadline drawn_;
  double recent_loss_;

  // Since the last log line.
  Deadline logged_ = Now();
  int64_t samples_ = 0;
  double loss_sum_ = 0;
};

}  // namespace shardline
