#pragma once

#include <cstdint>
#include <string>

#include "common/options.h"
#include "worker/client/table_options.h"

namespace shardline {

// The settings of the training loop. The Add functions explain each.
struct TrainOptions {
  // Those that evaluation needs too, and then the rest.
  void AddSharedTo(Options& options);
  void AddTrainingTo(Options& options);

  int64_t samples_per_step() const { return int64_t{batch_size} * batches_per_step; }
  Optimizer MakeOptimizer() const;
  // `total_steps` is how many trainer 0 will take.
  absl::StatusOr<Schedule> MakeSchedule(int64_t total_steps) const;

  int64_t seed = 0;
  int batch_size = 128;
  int batches_per_step = 1;
  int loader_threads = 2;
  std::string device = "auto";

  std::string mode = "async";
  int epochs = 10;
  int64_t steps = 0;
  // Early updates are large, and weights that lack one cost accuracy. Later ones are small.
  int64_t overlap_after = 100;

  std::string optimizer = "adam";
  double lr = 0.01;
  double weight_decay = 0;
  std::string lr_decay = "none";
  int64_t warmup_steps = 0;

  std::string output = "checkpoints";
  int64_t steps_per_save = 1000;
  std::string resume;
  std::string warm_start;
  int64_t steps_per_log = 0;
};

}  // namespace shardline
