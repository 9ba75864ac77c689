// How trainers in lockstep agree during a step. Each may make any number of sums, and then votes
// once. One that has voted counts as zeros in the sums that others go on making, so trainers with
// fewer batches, or none, hold nobody up.
#pragma once

#include <span>
#include <vector>

#include "proto/lockstep.pb.h"
#include "worker/client/job.h"
#include "worker/strategies/strategy.h"

namespace shardline {

// Replaces `values` with their sums, in rank order, over the trainers that have not voted yet.
absl::Status SumWithinStep(Job& job, std::span<double> values);

struct Poll {
  StepTotals totals;
  // By rank.
  std::vector<proto::Ballot> ballots;
};

// Waits for every trainer's account of its part in the step.
absl::StatusOr<Poll> Vote(Job& job, const Gradients& gradients, const StepTotals& own);

}  // namespace shardline
