#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>

#include "worker/loop/model_runner.h"

namespace shardline {

// Measures a model together with the job's other trainers, who take turns at the batches. The
// result is the same for any number of them.
struct Evaluator {
  // Such as "test_accuracy", for those of `splits` that have samples. Every trainer calls it, while
  // none is training.
  absl::StatusOr<Metrics> Measure(std::initializer_list<Split> splits) const;

  Model& model;
  ModelRunner& runner;
  Client& client;
  // These two must be the same on all trainers.
  int64_t batch_size = 0;
  uint64_t seed = 0;
  int loader_threads = 0;
  // If set, the model also writes its predictions into this folder.
  std::filesystem::path predictions;
  // If so, the test split's metrics are named for the training split.
  bool test_is_training_data = false;
};

}  // namespace shardline
