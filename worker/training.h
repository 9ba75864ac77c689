// The training loop and evaluation, for any model and any mode. See docs/training.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "worker/job.h"
#include "worker/model.h"
#include "worker/train_options.h"

namespace shardline {

struct TrainResult {
  // This trainer's, including those before a resume.
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  // As Client::LostPushes.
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

// Joins `job`, trains, saves and evaluates. `options` must be resolved, and its `resume` a
// checkpoint or empty, never "auto". Each checkpoint keeps `settings`. Catches SIGTERM from the
// first step on.
absl::StatusOr<TrainResult> Train(Model& model, Job& job, const TrainOptions& options,
                                  const std::map<std::string, std::string>& settings);

// Joins `job`, and returns the metrics of a checkpoint on the validation and test splits. Given a
// folder for `predictions`, has the model write them there.
absl::StatusOr<Metrics> Evaluate(Model& model, Job& job, const TrainOptions& options,
                                 const std::filesystem::path& checkpoint,
                                 const std::filesystem::path& predictions = {});

}  // namespace shardline
