#include "worker/strategies/async_strategy.h"

#include <utility>

#include "common/status.h"
#include "common/vector_math.h"

namespace shardline {

absl::StatusOr<bool> AsyncStrategy::AwaitTurn() {
  if (options_.mode != Mode::kStale) return true;
  const auto waiting = job_.network().Run();
  return job_.client().AwaitOthers(step() + 1 - options_.staleness);
}

bool AsyncStrategy::MayFetchEarly() const {
  // In one process there is no network to hide, and so nothing to gain from stale weights.
  return !job_.cluster().alone() && options_.overlap_after >= 0 && step() >= options_.overlap_after;
}

absl::StatusOr<StepTotals> AsyncStrategy::Step(const Gradients& gradients, StepTotals own) {
  // A step without an update is pushed too, because the count is the position in the data.
  const Gradients update = Average(gradients, own) ? gradients : Gradients();
  if (options_.merge_steps == 1) {
    RETURN_IF_ERROR(Push(update, {}));
    return own;
  }
  Queue(update);
  if (step() % options_.merge_steps == 0) RETURN_IF_ERROR(PushQueued());
  return own;
}

absl::Status AsyncStrategy::Settle() {
  RETURN_IF_ERROR(PushQueued());
  return PserverStrategy::Settle();
}

void AsyncStrategy::Queue(const Gradients& gradients) {
  ++queued_steps_;
  queued_dense_.resize(layout_.dense.size());
  queued_rows_.resize(layout_.embeddings.size());
  for (size_t i = 0; i < gradients.dense.size(); ++i) {
    const std::span<const float> gradient = gradients.dense[i];
    if (gradient.empty()) continue;
    if (queued_dense_[i].empty() || layout_.dense[i].statistic) {
      queued_dense_[i].assign(gradient.begin(), gradient.end());
    } else {
      AddTo(queued_dense_[i].data(), gradient);
    }
  }
  for (size_t i = 0; i < gradients.rows.size(); ++i) {
    auto& [ids, values] = queued_rows_[i];
    ids.insert(ids.end(), gradients.rows[i].ids.begin(), gradients.rows[i].ids.end());
    values.insert(values.end(), gradients.rows[i].values.begin(), gradients.rows[i].values.end());
  }
}

absl::Status AsyncStrategy::PushQueued() {
  if (queued_steps_ == 0) return absl::OkStatus();
  Gradients sum{.dense = {queued_dense_.begin(), queued_dense_.end()}};
  for (auto& [ids, values] : queued_rows_) sum.rows.push_back({ids, values});
  RETURN_IF_ERROR(Push(sum, {.steps = std::exchange(queued_steps_, 0)}));
  queued_dense_.clear();
  queued_rows_.clear();
  return absl::OkStatus();
}

}  // namespace shardline
