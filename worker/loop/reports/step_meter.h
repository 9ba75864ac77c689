#pragma once

#include <cstdint>
#include <utility>

#include "shardline/torch/model.h"
#include "worker/client/job.h"
#include "worker/client/stopwatch.h"
#include "worker/sync/bridge.h"

namespace shardline {

// Averages what happened in a trainer's recent steps, and where their time went.
class StepMeter {
 public:
  StepMeter(Job& job, UpdateRule rule) : job_(job), rule_(std::move(rule)) {}

  // For the time that is spent waiting for batches.
  Stopwatch& data() { return data_; }

  // Time between an EndStep and the next BeginStep is not counted.
  void BeginStep();
  void EndStep(const StepTotals& totals);

  // Of the steps since the last call, the last of them being `step`.
  Metrics Take(int64_t step);
  bool empty() const { return sums_.steps == 0; }

 private:
  struct Sums {
    int64_t steps = 0;
    int64_t samples = 0;
    double weight = 0;
    double loss = 0;
    absl::Duration all;
    absl::Duration data;
    absl::Duration network;
  };

  Job& job_;
  const UpdateRule rule_;
  Stopwatch data_;
  Deadline began_;
  Sums sums_;
};

}  // namespace shardline
