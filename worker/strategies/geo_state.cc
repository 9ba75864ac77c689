#include "worker/strategies/geo_state.h"

#include <utility>

#include "common/random.h"
#include "common/vector_math.h"
#include "rpc/table_spec.h"
#include "worker/strategies/weight_tables.h"

namespace shardline {
namespace {

int StateFloats(const proto::TableSpec& spec) { return spec.dim() * StateSlots(spec.optimizer()); }

}  // namespace

absl::StatusOr<GeoState> GeoState::Open(Client& client, TableList local, Retention retention) {
  const auto open = [&](std::string name, int dim, Retention kept) {
    const UpdateRule rule = WeightTables::ReplacingRule();
    return client.OpenTable({.name = std::move(name),
                             .dim = dim,
                             .optimizer = rule.optimizer,
                             .weight_decay = rule.weight_decay,
                             .init_range = 0,
                             .retention = kept},
                            /*trainer_state=*/true);
  };
  GeoState state;
  state.client_ = &client;
  state.local_ = std::move(local);
  for (const auto& table : state.local_) {
    const proto::TableSpec& spec = table->spec();
    std::optional<Table>& copy = state.copies_.emplace_back();
    if (StateFloats(spec) == 0) continue;
    ASSIGN_OR_RETURN(copy, open(absl::StrCat(spec.name(), "@", OptimizerName(spec.optimizer())),
                                StateFloats(spec), IsDense(spec) ? Retention() : retention));
    if (state.counts_) continue;
    ASSIGN_OR_RETURN(state.counts_, open("@updates", 1, {}));
  }
  return state;
}

OwnedRows GeoState::RoomFor(size_t table, std::span<const uint64_t> ids) const {
  OwnedRows room{.values = std::vector<float>(ids.size() * StateFloats(local_[table]->spec()))};
  for (uint64_t id : ids) room.ids.push_back(Key(id, client_->rank()));
  return room;
}

OwnedRows GeoState::RoomForCounts() const {
  OwnedRows room{.values = std::vector<float>(local_.size())};
  for (const auto& table : local_)
    room.ids.push_back(Key(Fingerprint(table->spec().name()), client_->rank()));
  return room;
}

absl::Status GeoState::Download(const Ids& ids, bool counts) const {
  if (!counts_) return absl::OkStatus();
  std::vector<OwnedRows> rooms(local_.size());
  std::vector<Rows<float>> reads;
  for (size_t t = 0; t < local_.size(); ++t) {
    const std::optional<Table>& copy = copies_[t];
    if (!copy || ids[t].empty()) continue;
    rooms[t] = RoomFor(t, ids[t]);
    reads.push_back({*copy, rooms[t].ids, rooms[t].values});
  }
  OwnedRows updates = RoomForCounts();
  if (counts) reads.push_back({*counts_, updates.ids, updates.values});
  RETURN_IF_ERROR(client_->Pull(reads));
  for (size_t t = 0; t < local_.size(); ++t) {
    if (copies_[t]) local_[t]->AssignState(ids[t], rooms[t].values.data());
    if (counts) local_[t]->set_updates(static_cast<int64_t>(updates.values[t]));
  }
  return absl::OkStatus();
}

GeoState::Upload GeoState::Collect(const Ids& ids) const {
  Upload upload;
  if (!counts_) return upload;
  // A float counts exactly for far longer than Adam's correction depends on the count.
  OwnedRows& updates = upload.memory.emplace_back(RoomForCounts());
  upload.rows.push_back({*counts_, updates.ids, updates.values});
  for (size_t t = 0; t < local_.size(); ++t) {
    updates.values[t] = static_cast<float>(local_[t]->updates());
    const std::optional<Table>& copy = copies_[t];
    if (!copy || ids[t].empty()) continue;
    OwnedRows& state = upload.memory.emplace_back(RoomFor(t, ids[t]));
    local_[t]->GatherState(ids[t], state.values.data());
    upload.rows.push_back({*copy, state.ids, state.values});
  }
  for (OwnedRows& rows : upload.memory) Multiply(rows.values, -1);
  return upload;
}

}  // namespace shardline
