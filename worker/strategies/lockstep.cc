#include "worker/strategies/lockstep.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/status.h"

namespace shardline {
namespace {

absl::StatusOr<std::vector<proto::Turn>> Exchange(Job& job, const proto::Turn& own) {
  const auto waiting = job.network().Run();
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   job.client().AllGather("a step", own.SerializeAsString()));
  std::vector<proto::Turn> turns(all.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty() || !turns[rank].ParseFromString(all[rank])) {
      return Failure("trainer ", rank, " has left the job in the middle of training");
    }
  }
  return turns;
}

}  // namespace

absl::Status SumWithinStep(Job& job, std::span<double> values) {
  proto::Turn own;
  own.mutable_terms()->mutable_values()->Assign(values.begin(), values.end());
  ASSIGN_OR_RETURN(const std::vector<proto::Turn> turns, Exchange(job, own));
  std::ranges::fill(values, 0);
  for (size_t rank = 0; rank < turns.size(); ++rank) {
    if (!turns[rank].has_terms()) continue;
    const auto& terms = turns[rank].terms().values();
    if (terms.size() != std::ssize(values)) {
      return Failure("trainer ", rank, " sums ", terms.size(), " values where trainer ",
                     job.client().rank(), " sums ", values.size(),
                     "; all must run their synchronised layers in the same order");
    }
    std::ranges::transform(values, terms, values.begin(), std::plus());
  }
  return absl::OkStatus();
}

absl::StatusOr<Poll> Vote(Job& job, const Gradients& gradients, const StepTotals& own) {
  proto::Turn turn;
  proto::Ballot& ballot = *turn.mutable_ballot();
  ballot.set_samples(own.samples);
  ballot.set_weight(own.weight);
  ballot.set_loss_sum(own.loss_sum);
  ballot.set_finite(own.finite);
  ballot.set_stop(own.stop);
  ballot.set_idle(own.idle);
  for (std::span<const float> gradient : gradients.dense) ballot.add_used(!gradient.empty());
  for (const WeightValues::Rows& rows : gradients.rows) ballot.add_rows(std::ssize(rows.ids));

  std::vector<proto::Turn> turns;
  do {
    ASSIGN_OR_RETURN(turns, Exchange(job, turn));
  } while (!std::ranges::all_of(turns, &proto::Turn::has_ballot));

  Poll poll;
  for (proto::Turn& each : turns) {
    const proto::Ballot& cast = poll.ballots.emplace_back(std::move(*each.mutable_ballot()));
    poll.totals.samples += cast.samples();
    poll.totals.weight += cast.weight();
    poll.totals.loss_sum += cast.loss_sum();
    poll.totals.finite &= cast.finite();
    poll.totals.stop |= cast.stop();
  }
  poll.totals.idle = std::ranges::all_of(poll.ballots, &proto::Ballot::idle);
  return poll;
}

}  // namespace shardline
