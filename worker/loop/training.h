// The training loop and evaluation, for any model and any mode. See docs/training.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "shardline/torch/training.h"
#include "worker/client/job.h"
#include "worker/loop/train_options.h"

namespace shardline {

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
