#include "worker/sync/averaging.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/vector_math.h"
#include "worker/sync/row_sync.h"

namespace shardline {

using Report = proto::StepReport;

absl::Status Averaging::Average(const Report& own) {
  while (joint()) {
    ASSIGN_OR_RETURN(const Vote vote, lockstep_->Report(own));
    const bool last = std::ranges::none_of(vote.reports, &Report::unfinished);
    bool dense = false;
    bool rows = false;
    std::set<double> weights;
    for (const Report& each : vote.reports) {
      if (!last && !each.unfinished()) continue;
      // A trainer without data must be given the gradients as the others have clipped them.
      dense |= each.wants_dense() || each.weight() == 0;
      rows |= each.wants_rows();
      if (each.weight() > 0) weights.insert(each.weight());
    }
    const bool mixed = std::exchange(mixed_, !last) || vote.mixes_weights();
    if (last && mixed && weights.size() > 1) {
      return BadInput(
          "the trainers' gradients were averaged after the backward pass, so they cannot give "
          "step different weights; multiply the loss instead, or run the pass under no_sync()");
    }
    Report report;
    report.set_weight(last || own.weight() == 0 ? own.weight() : 1);
    report.set_idle(own.idle());
    dense &= !dense_.empty();
    if (dense || rows) RETURN_IF_ERROR(Round(std::move(report), dense, rows));
    if (last || own.unfinished()) break;
  }
  return absl::OkStatus();
}

absl::Status Averaging::Round(Report report, bool dense, bool rows) {
  const auto weight = static_cast<float>(report.weight());
  if (weight == 0) view_.ZeroGrad();
  if (rows) view_.StartRowDownloads();
  RETURN_IF_ERROR(dense ? Replica::Contribute(weight, report) : view_.device().Wait());
  // What is not finite is averaged too, so that every trainer's program sees it.
  report.set_finite(true);
  std::vector<OwnedRows> own = rows ? view_.TakeRowGradients() : std::vector<OwnedRows>();
  for (OwnedRows& each : own) {
    Multiply(each.values, weight);
    report.add_rows(std::ssize(each.ids));
  }
  ASSIGN_OR_RETURN(const Vote vote, lockstep_->Report(report));
  if (dense) RETURN_IF_ERROR(Replica::Reduce(vote).status());
  if (!vote.totals.learns()) return absl::OkStatus();
  if (dense) WriteGradients(vote);
  if (!rows) return absl::OkStatus();
  ASSIGN_OR_RETURN(own, GatherRows(*collectives_, view_.layout(), own, vote.reports));
  for (OwnedRows& each : own) Multiply(each.values, static_cast<float>(1 / vote.totals.weight));
  optimizer_.SetRowGradients(std::move(own));
  return absl::OkStatus();
}

void Averaging::WriteGradients(const Vote& vote) {
  std::vector<CopyTask> copies;
  std::vector<size_t> written;
  SettleStatistics(vote, copies, written);
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (dense_[i].statistic || !vote.used(i)) continue;
    copies.push_back({buckets_->sums()[i].data(), optimizer_.NewGradient(i), dense_[i].size,
                      static_cast<float>(1 / vote.totals.weight)});
  }
  view_.device().Copy(copies);
  for (size_t i : written) view_.NoteWritten(i);
  optimizer_.NoteGradientsWritten();
}

absl::Status Averaging::Contribute(float /*scale*/, Report& report) {
  std::vector<CopyTask> tasks;
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (const float* gradient = dense_[i].statistic ? nullptr : view_.gradient(i))
      tasks.push_back({gradient, nullptr, dense_[i].size});
  }
  const Summaries found = view_.device().Copy(tasks);
  RETURN_IF_ERROR(view_.device().Wait());
  own_squares_ = 0;
  for (size_t task = 0; task < tasks.size(); ++task) {
    if (!HasFiniteSum(found[task])) report.set_finite(false);
    own_squares_ += found[task].squares;
  }
  return absl::OkStatus();
}

// The bridge counts in sums, where the model has means.
absl::StatusOr<double> Averaging::Reduce(const Vote& vote) {
  return own_squares_ * vote.totals.weight * vote.totals.weight;
}

absl::Status Averaging::Apply(const Vote& vote, float factor, int64_t /*step*/,
                              Outgoing& /*push*/) {
  const bool clipped = factor != static_cast<float>(1 / vote.totals.weight);
  if (vote.totals.learns()) optimizer_.Step(clipped ? factor * vote.totals.weight : 1, settings_);
  return absl::OkStatus();
}

}  // namespace shardline
