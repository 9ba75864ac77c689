#include "worker/strategies/geo_strategy.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "common/thread_pool.h"
#include "rpc/routing.h"
#include "server/local_shard.h"

namespace shardline {

absl::StatusOr<std::unique_ptr<Strategy>> GeoStrategy::Create(Job& job, const WeightLayout& layout,
                                                              WeightTables shared,
                                                              const StrategyOptions& options) {
  auto geo = std::make_unique<GeoStrategy>(job, layout, std::move(shared), options);
  RETURN_IF_ERROR(geo->Reset());
  return geo;
}

absl::Status GeoStrategy::Reset() {
  round_ = {};
  if (local_client_ != nullptr) RETURN_IF_ERROR(local_client_->Close());
  LocalShard* shard = nullptr;
  ASSIGN_OR_RETURN(local_client_, ConnectToOwnShard(&shard));
  WeightTables::Settings settings = options_.TableSettings();
  settings.retention = {};
  settings.wire = Wire::kFloat32;
  Round zeros;
  for (const WeightLayout::Dense& dense : layout_.dense) zeros.dense.emplace_back(dense.size);
  ASSIGN_OR_RETURN(local_, WeightTables::Open(*local_client_, layout_, zeros.View(), settings));
  ASSIGN_OR_RETURN(state_, GeoState::Open(job_.client(), shard->tables(), options_.retention));

  const int64_t steps = job_.client().step();
  inherits_ = steps > 0;
  if (!inherits_) return absl::OkStatus();
  // The schedule goes by the local count of steps.
  RETURN_IF_ERROR(local_client_->Push({}, {.steps = steps}));
  return state_.Download(IdsOf(/*dense=*/true, {}), /*counts=*/true);
}

GeoState::Ids GeoStrategy::IdsOf(bool dense, const WeightValues& rows) const {
  GeoState::Ids ids(state_.local().size());
  for (size_t i = 0; dense && i < layout_.dense.size(); ++i) {
    const TensorSlices slices(layout_.dense[i].name, layout_.dense[i].size);
    for (int64_t slice = 0; slice < slices.count(); ++slice) ids[i].push_back(slices.id(slice));
  }
  for (size_t i = 0; i < rows.rows.size(); ++i) {
    ids[layout_.dense.size() + i].assign(rows.rows[i].ids.begin(), rows.rows[i].ids.end());
  }
  return ids;
}

WeightValues GeoStrategy::Round::View() {
  WeightValues view{.dense = {dense.begin(), dense.end()}};
  for (Rows& table : rows) view.rows.push_back({table.ids, table.values});
  return view;
}

absl::Status GeoStrategy::CopyMissing(const WeightValues& wanted) {
  WeightValues missing;
  if (round_.dense.empty()) {
    for (const WeightLayout::Dense& dense : layout_.dense) round_.dense.emplace_back(dense.size);
    missing.dense = round_.View().dense;
  }
  round_.rows.resize(layout_.embeddings.size());
  for (size_t i = 0; i < wanted.rows.size(); ++i) {
    auto& [seen, ids, values] = round_.rows[i];
    const size_t known = ids.size();
    const size_t dim = layout_.embeddings[i].dim;
    for (uint64_t id : wanted.rows[i].ids) {
      if (seen.insert(id).second) ids.push_back(id);
    }
    values.resize(ids.size() * dim);
    missing.rows.push_back({std::span(ids).subspan(known), std::span(values).subspan(known * dim)});
  }
  {
    const auto waiting = job_.network().Run();
    RETURN_IF_ERROR(tables_.Pull(missing));
  }
  if (!inherits_) return local_.Assign(missing);

  // The state of a row that the local copy has had before is the newer one.
  GeoState::Ids unseen = IdsOf(/*dense=*/false, missing);
  for (size_t t = 0; t < unseen.size(); ++t) {
    const std::vector<uint64_t> ids = std::exchange(unseen[t], {});
    for (size_t position : state_.local()[t]->FindAbsent(ids)) unseen[t].push_back(ids[position]);
  }
  RETURN_IF_ERROR(local_.Assign(missing));
  const auto waiting = job_.network().Run();
  return state_.Download(unseen, /*counts=*/false);
}

std::future<absl::Status> GeoStrategy::FetchForStep(const WeightValues& out) {
  absl::Status status = CopyMissing(out);
  if (status.ok()) status = local_.Pull(out);
  return Ready(std::move(status));
}

absl::StatusOr<StepTotals> GeoStrategy::Step(const Gradients& gradients, StepTotals own) {
  // A Settle since the fetch would have ended the round that it was part of.
  RETURN_IF_ERROR(CopyMissing(gradients));
  RETURN_IF_ERROR(local_.PushAsync(Average(gradients, own) ? gradients : Gradients()));
  if (step() % options_.geo_steps == 0) RETURN_IF_ERROR(EndRound());
  return own;
}

absl::Status GeoStrategy::EndRound() {
  const int64_t steps = step() - job_.client().step();
  Round start = std::exchange(round_, {});
  if (steps == 0) return absl::OkStatus();
  Round end{.dense = start.dense};
  for (const Round::Rows& rows : start.rows)
    end.rows.push_back({.ids = rows.ids, .values = rows.values});
  RETURN_IF_ERROR(local_.Pull(end.View()));

  // The pservers subtract what they are sent.
  const float share = 1.0f / static_cast<float>(job_.client().trainers());
  const auto fall = [share](float from, float to) { return (from - to) * share; };
  for (size_t i = 0; i < end.dense.size(); ++i) {
    if (layout_.dense[i].statistic) {
      std::ranges::transform(end.dense[i], end.dense[i].begin(), std::negate());
    } else {
      std::ranges::transform(start.dense[i], end.dense[i], end.dense[i].begin(), fall);
    }
  }
  for (size_t i = 0; i < end.rows.size(); ++i) {
    std::vector<float>& values = end.rows[i].values;
    std::ranges::transform(start.rows[i].values, values, values.begin(), fall);
  }
  const GeoState::Upload state = state_.Collect(IdsOf(/*dense=*/true, end.View()));
  return WithContext(Push(end.View(), {.steps = steps}, state.rows),
                     absl::StrCat("the exchange after step ", step()));
}

absl::Status GeoStrategy::Settle() {
  RETURN_IF_ERROR(EndRound());
  return PserverStrategy::Settle();
}

absl::Status GeoStrategy::Restore(const std::filesystem::path& path, Restoring what) {
  RETURN_IF_ERROR(PserverStrategy::Restore(path, what));
  return Reset();
}

}  // namespace shardline
