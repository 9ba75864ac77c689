#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cluster/cluster.h"
#include "common/options.h"
#include "shardline/distribute_options.h"

namespace shardline {

// The settings of the training loop. The Add functions explain each.
struct TrainOptions {
  // Those that evaluation needs too, and then the rest.
  void AddSharedTo(Options& options);
  void AddTrainingTo(Options& options);

  // Settles the mode, and what depends on it, once all flags are known. Fails if they do not suit
  // each other or the job.
  absl::Status Resolve(const Cluster& cluster, const Options& options);

  // The batch size of this process.
  int OwnBatchSize(const Cluster& cluster) const;
  int64_t batches_per_step() const { return int64_t{batches_per_pass} * passes_per_step; }

  // These need Resolve.
  absl::StatusOr<DistributeOptions> MakeUpdates(int64_t total_steps) const;
  // All that a job's trainers must have in common, such as "seed 3".
  std::vector<std::string> SharedFacts() const;
  // The settings that bear on the result and that a resumed run does not inherit, by name.
  std::map<std::string, std::string> OtherSettings() const;

  int64_t seed = 0;
  int batch_size = 128;
  // Whether `batch_size` is the sum over the trainers. Only a recipe's defaults set this.
  bool batch_is_total = false;
  int loader_threads = 2;
  std::string device = "auto";
  bool bf16 = false;

  std::string mode = "auto";
  // Early updates are large, and weights that lack one cost accuracy. Later ones are small.
  int64_t overlap_after = 100;
  bool overlap_dense = false;
  std::string wire = "float32";
  // Those of its settings that a flag sets as they are. MakeUpdates adds the rest.
  DistributeOptions updates;

  int epochs = 10;
  int64_t steps = 0;
  int batches_per_pass = 1;
  int passes_per_step = 1;
  int validate_every = 0;
  bool shuffle = true;
  bool drop_last = false;
  // Nothing is held out, so the test split is the training data again. Only a recipe sets this.
  bool tests_on_training_data = false;

  std::string optimizer = "adam";
  double lr = 0.01;
  double momentum = 0.9;
  double weight_decay = 0;
  std::string lr_decay = "none";
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;
  int64_t lr_decay_steps = 0;
  double lr_power = 0.9;
  std::vector<int> lr_boundaries;
  double lr_factor = 0.1;

  std::string output = "checkpoints";
  bool reuse_output = false;
  int64_t steps_per_save = 1000;
  int keep_checkpoints = 5;
  int incremental_saves = 0;
  std::string resume;
  bool resume_other_data = false;
  // Tried in turn if that one turns out to be damaged. No flag sets these.
  std::vector<std::string> resume_fallbacks;
  std::string warm_start;
  int64_t steps_per_log = 0;
  std::string metrics_dir;
  int64_t steps_per_metric = 10;
  int64_t profile_steps = 0;

 private:
  // A recipe's or a file's warm-up is meant for a full run, and a short trial may end within it.
  bool may_end_in_warmup_ = false;
};

}  // namespace shardline
