#pragma once

#include <cstdint>

#include "worker/loop/batch_order.h"
#include "worker/loop/model_runner.h"
#include "worker/loop/reports/metrics_log.h"
#include "worker/loop/reports/progress.h"
#include "worker/loop/reports/step_meter.h"
#include "worker/loop/train_options.h"

namespace shardline {

// Takes a trainer's steps one at a time, from the bridge's present one, and reports on them.
class StepLoop {
 public:
  struct Plan {
    BatchOrder order;
    int64_t total_steps = 0;
    UpdateRule rule;
    // Before the present step.
    int64_t skipped_steps = 0;
  };

  // All references must outlive the loop.
  StepLoop(Model& model, ModelRunner& runner, Job& job, MetricsLog& log,
           const TrainOptions& options, const Plan& plan);

  // Takes a step, unless stopping() turns true first. With `more`, another follows straight away.
  absl::Status Step(bool more);
  // Records the steps that no record of metrics has yet.
  void FlushMetrics();

  // The job has been asked to stop. In a lockstep mode all trainers learn it at the same step.
  bool stopping() const { return stopping_; }
  int64_t skipped_steps() const { return skipped_steps_; }
  double recent_loss() const { return progress_.recent_loss(); }

 private:
  absl::StatusOr<ModelRunner::PendingInputs> RequestNext(Bridge::Dense dense);
  absl::StatusOr<bool> AskedToStop();
  absl::Status Record(const StepTotals& totals);

  ModelRunner& runner_;
  Bridge& bridge_;
  Job& job_;
  MetricsLog& log_;
  const bool lockstep_;
  const bool overlap_dense_;
  const int64_t overlap_after_;
  const int64_t steps_per_metric_;
  BatchLoader loader_;
  Progress progress_;
  StepMeter meter_;
  ModelRunner::PendingInputs fetched_early_;
  int64_t skipped_steps_;
  int skipped_in_a_row_ = 0;
  bool stopping_ = false;
};

}  // namespace shardline
