#include "worker/sync/geo.h"

#include <algorithm>

#include "common/random.h"
#include "common/vector_math.h"
#include "rpc/table_spec.h"

namespace shardline {

void TakeShareOfFall(std::span<float> start, std::span<const float> end, int trainers) {
  const float share = 1.0f / static_cast<float>(trainers);
  std::ranges::transform(start, end, start.begin(),
                         [share](float from, float to) { return (from - to) * share; });
}

absl::StatusOr<GeoState> GeoState::Open(Client& client, const proto::TableSpec& local,
                                        Retention retention) {
  const auto open = [&](std::string name, int dim, Retention kept) {
    const UpdateRule rule = ReplacingRule();
    return client.OpenTable({std::move(name),
                             dim,
                             rule.optimizer,
                             rule.weight_decay,
                             {},
                             /*init_range=*/0,
                             /*seed=*/0,
                             kept},
                            /*trainer_state=*/true);
  };
  GeoState made;
  const int floats = StateShapeOf(local).floats();
  if (floats == 0) return made;
  made.client_ = &client;
  made.floats_per_row_ = floats;
  made.id_ = Key(Fingerprint(local.name()), client.rank());
  ASSIGN_OR_RETURN(
      made.state_,
      open(absl::StrCat(local.name(), "@", OptimizerName(local.optimizer())), floats, retention));
  ASSIGN_OR_RETURN(made.updates_, open("@updates", 1, {}));
  return made;
}

std::vector<uint64_t> GeoState::IdsOf(int rank, std::span<const uint64_t> ids) {
  std::vector<uint64_t> own(ids.size());
  std::ranges::transform(ids, own.begin(), [&](uint64_t id) { return Key(id, rank); });
  return own;
}

absl::Status GeoState::Download(std::span<const uint64_t> ids, std::span<float> state) const {
  return state.empty() ? absl::OkStatus() : client_->Pull({{state_, OwnIds(ids), state}});
}

absl::StatusOr<int64_t> GeoState::DownloadUpdates() const {
  float updates = 0;
  if (client_ != nullptr) RETURN_IF_ERROR(client_->Pull({{updates_, {&id_, 1}, {&updates, 1}}}));
  return static_cast<int64_t>(updates);
}

void GeoState::Upload(std::span<const uint64_t> ids, std::span<const float> state, int64_t updates,
                      Outgoing& push) const {
  if (state.empty()) return;
  OwnedRows rows{OwnIds(ids), {state.begin(), state.end()}};
  Multiply(rows.values, -1);
  push.AddRows(state_, std::move(rows));
  // A float counts exactly for far longer than Adam's correction depends on the count.
  push.AddRows(updates_, {{id_}, {-static_cast<float>(updates)}});
}

absl::Status GeoState::Delete(std::span<const uint64_t> ids) const {
  for (int rank = 0; client_ != nullptr && rank < client_->trainers(); ++rank)
    RETURN_IF_ERROR(client_->Delete(state_, IdsOf(rank, ids)));
  return absl::OkStatus();
}

}  // namespace shardline
