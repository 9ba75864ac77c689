#pragma once

#include <cstdint>
#include <vector>

#include "worker/loop/run_record.h"
#include "worker/loop/train_options.h"
#include "worker/sync/bridge.h"

namespace shardline {

struct RunStart {
  RunRecord record;
  // The lowest step that any trainer had when the job began to train.
  int64_t first_step = 0;
};

// Loads the checkpoint that `options` resume or warm-start from, and ends the job's set-up. Every
// trainer calls it. One that rejoins loads nothing, and learns how the job began.
absl::StatusOr<RunStart> StartRun(Job& job, Bridge& bridge, const TrainOptions& options,
                                  const RunRecord::Settings& settings,
                                  const std::vector<int64_t>& batch_sizes);

}  // namespace shardline
