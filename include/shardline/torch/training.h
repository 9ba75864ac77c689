// The loop of `shardline train`, for a model of your own. See docs/training.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/torch/model.h"
#include "shardline/worker.h"

namespace shardline {

struct TrainResult {
  // This trainer's, including those before a resume.
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  // Steps, summed over the pservers, whose part there was lost in a restart.
  int64_t lost_pushes = 0;
  // The mean over this trainer's last few steps. NaN if it took none.
  double loss = 0;
  // Training ended on a request to stop, and so there are no `metrics`.
  bool stopped = false;
  // Such as "test_accuracy", over the whole split whatever the number of trainers.
  Metrics metrics;
  std::string checkpoint;
  std::string weights_sha256;
};

// Trains, saves and evaluates. `flags` are those that `shardline train` has for every model, such
// as
// {"--mode=sync", "--epochs=3", "--resume=auto"}. Every trainer calls it, with a worker that has
// opened no table, and then closes that. Catches SIGTERM from the first step on.
absl::StatusOr<TrainResult> Train(Worker& worker, Model& model,
                                  const std::vector<std::string>& flags);

}  // namespace shardline
