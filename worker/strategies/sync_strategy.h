#pragma once

#include "common/status.h"
#include "worker/strategies/lockstep.h"
#include "worker/strategies/pserver_strategy.h"

namespace shardline {

// The mode sync. Each trainer scales its gradients by its share of the step, and the pservers sum
// them. The next pull waits behind that push, which ends only when the update has been made.
class SyncStrategy final : public PserverStrategy {
 public:
  using PserverStrategy::PserverStrategy;

  absl::StatusOr<StepTotals> Step(const Gradients& gradients, StepTotals own) override {
    const bool contributes = Average(gradients, own);
    ASSIGN_OR_RETURN(const Poll poll, Vote(job_, gradients, own));
    if (poll.totals.idle) return poll.totals;
    const Gradients share = contributes && poll.totals.finite ? gradients : Gradients();
    Scale(share, own.weight / poll.totals.weight);
    RETURN_IF_ERROR(Push(share, {.joint = true}));
    return poll.totals;
  }
};

}  // namespace shardline
