#pragma once

#include <cstdint>
#include <optional>

#include "shardline/mode.h"
#include "shardline/table_options.h"

namespace shardline {

// How a job updates a model, for the training loop and DistributedOptimizer alike. All trainers
// give the same. docs/training.md explains the modes.
struct DistributeOptions {
  // By default async, or allreduce for several trainers that have no pservers.
  std::optional<Mode> mode;
  UpdateRule rule;
  // If the embeddings do not follow `rule`.
  std::optional<UpdateRule> embedding_rule;
  // Of the embeddings' first values.
  uint64_t seed = 0;
  Retention retention;
  // Scale a step's gradient down to this L2 norm. 0 never does.
  double clip_norm = 0;
  // In stale mode, the most steps by which a trainer may lead the slowest.
  int64_t staleness = 4;
  // In geo mode, the local steps between exchanges.
  int64_t geo_steps = 10;
  // Of the embeddings. Dense weights always travel as float32.
  Wire wire = Wire::kFloat32;
  // In async mode, the steps whose gradients are added up into one push.
  int64_t merge_steps = 1;
  // In allreduce and hybrid mode, the megabytes of gradient that are summed at a time.
  double bucket_mb = 4;
  // In sync, allreduce and hybrid mode, shardline::BatchNorm normalises by all trainers' batches.
  bool sync_batch_norm = true;
};

}  // namespace shardline
