#pragma once

#include <vector>

#include "worker/strategies/pserver_strategy.h"

namespace shardline {

// The modes async and stale: each trainer's pushes are applied as they arrive.
class AsyncStrategy final : public PserverStrategy {
 public:
  using PserverStrategy::PserverStrategy;

  int64_t step() const override { return PserverStrategy::step() + queued_steps_; }
  absl::StatusOr<bool> AwaitTurn() override;
  bool MayFetchEarly() const override;
  absl::StatusOr<StepTotals> Step(const Gradients& gradients, StepTotals own) override;
  absl::Status Settle() override;

 private:
  void Queue(const Gradients& gradients);
  absl::Status PushQueued();

  // The sum of the steps that wait to be pushed as one. The client sums the rows of equal ids.
  int64_t queued_steps_ = 0;
  std::vector<std::vector<float>> queued_dense_;
  std::vector<OwnedRows> queued_rows_;
};

}  // namespace shardline
