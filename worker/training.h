// The training loop and evaluation, for any model, in one process or as one trainer of a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "common/cluster.h"
#include "worker/model.h"
#include "worker/train_options.h"

namespace shardline {

struct TrainResult {
  // This trainer's, including those before a resume.
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  // The mean over this trainer's last few steps. NaN if it took none.
  double loss = 0;
  // Such as "test_accuracy", over the whole split whatever the number of trainers.
  Metrics metrics;
  std::string checkpoint;
  std::string weights_sha256;
};

// Trains, saves and evaluates. `options.resume` is a checkpoint or empty, never "auto". Each
// checkpoint keeps `settings`.
absl::StatusOr<TrainResult> Train(Model& model, const Cluster& cluster, const TrainOptions& options,
                                  const std::map<std::string, std::string>& settings);

// The metrics of a checkpoint on the validation and test splits.
absl::StatusOr<Metrics> Evaluate(Model& model, const Cluster& cluster, const TrainOptions& options,
                                 const std::filesystem::path& checkpoint);

// For a trainer that fails before it has joined: tells any pservers that are already up, so that
// the job ends with `cause` rather than wait for this trainer.
void AbandonJob(Cluster cluster, const absl::Status& cause);

}  // namespace shardline
