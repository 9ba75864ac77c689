#pragma once

#include <string>

#include "worker/sync/replica.h"

namespace shardline {

// The replica of a model that has an OwnOptimizer. Gradients are averaged in rounds before the
// step, and written back to the model, so that the program can clip or inspect their mean.
//
// A trainer asks for a round when it likes. Those that are waiting for the step take part in it, so
// trainers with fewer passes, or none, hold nobody up.
class Averaging final : public Replica {
 public:
  // The pointers are null for a trainer that steps by itself. The arguments must outlive the
  // object.
  Averaging(ModelView& view, GradientBuckets* buckets, Collectives* collectives, Lockstep* lockstep,
            int trainers)
      : Replica(view, buckets, trainers, /*needs_norm=*/false),
        optimizer_(*view.own_optimizer()),
        collectives_(trainers > 1 ? collectives : nullptr),
        lockstep_(lockstep) {}

  // Whether there are other trainers to average with.
  bool joint() const { return collectives_ != nullptr; }
  // If `own` is unfinished, this is one round. Otherwise it returns when all are ready for the
  // step.
  absl::Status Average(const proto::StepReport& own);

  absl::Status Contribute(float scale, proto::StepReport& report) override;
  absl::StatusOr<double> Reduce(const Vote& vote) override;
  absl::Status Apply(const Vote& vote, float factor, int64_t step, Outgoing& push) override;
  void Tune(const proto::Tuning& tuning) override { settings_ = tuning.own(); }

 private:
  absl::Status Round(proto::StepReport report, bool dense, bool rows);
  void WriteGradients(const Vote& vote);

  OwnOptimizer& optimizer_;
  Collectives* const collectives_;
  Lockstep* const lockstep_;
  std::string settings_;
  // Of this step: whether the trainers' gradients have been mixed in equal parts.
  bool mixed_ = false;
  double own_squares_ = 0;
};

}  // namespace shardline
