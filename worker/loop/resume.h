#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "worker/loop/train_options.h"

namespace shardline {

// Finds the checkpoint that a run goes on from, if any, and leaves its folder in `options.resume`.
// That is the one asked for, or else the job's own last if the launcher has restarted the process.
absl::StatusOr<std::optional<Checkpoint>> ResolveResume(TrainOptions& options,
                                                        const Cluster& cluster);

}  // namespace shardline
