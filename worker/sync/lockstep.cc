#include "worker/sync/lockstep.h"

#include <algorithm>
#include <utility>

namespace shardline {

Vote::Vote(std::vector<proto::StepReport> all) : reports(std::move(all)) {
  for (const proto::StepReport& report : reports) {
    totals.samples += report.samples();
    totals.weight += report.weight();
    totals.loss_sum += report.loss_sum();
    totals.finite &= report.finite();
    totals.stop |= report.stop();
  }
  totals.idle = std::ranges::all_of(reports, &proto::StepReport::idle);
}

bool Vote::used(size_t index) const {
  return std::ranges::any_of(reports,
                             [&](const proto::StepReport& report) { return report.used(index); });
}

bool Vote::mixes_weights() const {
  return std::ranges::any_of(summing, [&](size_t rank) {
    return reports[rank].weight() != reports[*summing.begin()].weight();
  });
}

absl::StatusOr<std::vector<proto::Turn>> Lockstep::Exchange(proto::Turn own, double* on_device) {
  const auto waiting = job_.network().Run();
  if (begins_phases_ && summing_.empty()) job_.client().BeginNextPhase();
  if (buckets_ != nullptr) own.set_filled_buckets(buckets_->filled());
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   collectives_ != nullptr
                       ? collectives_->AllGather(own.SerializeAsString())
                       : job_.client().AllGather("a step", own.SerializeAsString()));
  std::vector<proto::Turn> turns(all.size());
  const proto::Turn::Terms* first = nullptr;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty() || !turns[rank].ParseFromString(all[rank])) {
      return Failure("trainer ", rank, " has left the job in the middle of training");
    }
    if (!turns[rank].has_terms()) continue;
    summing_.insert(rank);
    const proto::Turn::Terms& terms = turns[rank].terms();
    if (first == nullptr) first = &terms;
    if (terms.values_size() != first->values_size() || terms.on_device() != first->on_device()) {
      return Failure("trainer ", rank,
                     " sums other values than those before it; all must run their synchronised "
                     "layers in the same order");
    }
  }
  if (buckets_ != nullptr)
    buckets_->Start(std::ranges::min(turns, {}, &proto::Turn::filled_buckets).filled_buckets());
  if (first != nullptr && first->on_device() > 0)
    collectives_->SumOnDevice(on_device, first->on_device());
  return turns;
}

absl::Status Lockstep::Sum(std::span<double> on_host, std::span<double> on_device) {
  proto::Turn own;
  own.mutable_terms()->mutable_values()->Assign(on_host.begin(), on_host.end());
  own.mutable_terms()->set_on_device(std::ssize(on_device));
  ASSIGN_OR_RETURN(const std::vector<proto::Turn> turns,
                   Exchange(std::move(own), on_device.data()));
  std::ranges::fill(on_host, 0);
  for (const proto::Turn& turn : turns)
    std::ranges::transform(on_host, turn.terms().values(), on_host.begin(), std::plus());
  return absl::OkStatus();
}

absl::StatusOr<Vote> Lockstep::Report(const proto::StepReport& own) {
  proto::Turn turn;
  *turn.mutable_report() = own;
  std::vector<proto::Turn> turns;
  do {
    ASSIGN_OR_RETURN(turns, Exchange(turn, nullptr));
  } while (!std::ranges::all_of(turns, &proto::Turn::has_report));
  std::vector<proto::StepReport> reports(turns.size());
  std::ranges::transform(turns, reports.begin(), &proto::Turn::report);
  Vote vote(std::move(reports));
  vote.summing = std::exchange(summing_, {});
  return vote;
}

}  // namespace shardline
