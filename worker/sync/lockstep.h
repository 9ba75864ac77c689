#pragma once

#include <set>
#include <vector>

#include "proto/lockstep.pb.h"
#include "worker/sync/gradient_buckets.h"

namespace shardline {

// What went into a step.
struct StepTotals {
  // Whether the step changes any weight.
  bool learns() const { return finite && weight > 0; }

  int64_t samples = 0;
  // The sum of the batches' weights, and that of their losses times their weights.
  double weight = 0;
  double loss_sum = 0;
  // If not, the step is skipped.
  bool finite = true;
  // Training should end after this step.
  bool stop = false;
  // In lockstep: the trainers have run out of data, and no step is taken.
  bool idle = false;
};

// The reports of the trainers that take a step together. Outside lockstep there is only one.
struct Vote {
  explicit Vote(std::vector<proto::StepReport> all);
  bool used(size_t index) const;
  // Whether layers have mixed the gradients of trainers whose weights differ.
  bool mixes_weights() const;

  std::vector<proto::StepReport> reports;
  StepTotals totals;
  // The ranks whose layers have summed over the trainers in this step.
  std::set<size_t> summing;
};

// How trainers agree during a step. Each may make any number of sums, and then votes once. One that
// has voted counts as zeros in the sums that others go on making, so trainers with fewer batches,
// or none, hold nobody up.
class Lockstep {
 public:
  // Without `collectives` and `buckets`, the trainers talk through pserver 0, whose journal lets
  // one that was killed take its place again.
  Lockstep(Job& job, Collectives* collectives, GradientBuckets* buckets)
      : job_(job), collectives_(collectives), buckets_(buckets) {}

  // Has each step begin the client's next phase, for a caller that does not number them itself.
  void BeginPhases() { begins_phases_ = true; }

  // Replaces the values with their sums over the trainers that have not voted yet.
  absl::Status Sum(std::span<double> on_host, std::span<double> on_device);
  absl::StatusOr<Vote> Report(const proto::StepReport& own);

 private:
  absl::StatusOr<std::vector<proto::Turn>> Exchange(proto::Turn own, double* on_device);

  Job& job_;
  Collectives* const collectives_;
  GradientBuckets* const buckets_;
  bool begins_phases_ = false;
  std::set<size_t> summing_;
};

}  // namespace shardline
