#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/local_shard.h"
#include "worker/sync/geo.h"

namespace shardline {
namespace {

class GeoRows final : public RowSync {
 public:
  GeoRows(Client& client, std::vector<TableOptions> options)
      : client_(client), options_(std::move(options)) {}

  absl::Status Resume(int64_t steps) override {
    if (local_client_ != nullptr) RETURN_IF_ERROR(local_client_->Close());
    LocalShard* shard = nullptr;
    ASSIGN_OR_RETURN(local_client_, ConnectToOwnShard(&shard));
    std::vector<TableOptions> local = options_;
    for (TableOptions& table : local) {
      table.retention = {};
      table.wire = Wire::kFloat32;
    }
    local_ = {};
    RETURN_IF_ERROR(local_.Open(*local_client_, local));
    local_.Tune(tuning_);
    inherits_ = steps > 0;
    // The schedule goes by the local count of steps.
    if (inherits_) RETURN_IF_ERROR(local_client_->Push({}, {.steps = steps}));
    copies_.clear();
    for (const auto& table : shard->tables()) {
      ASSIGN_OR_RETURN(const GeoState state,
                       GeoState::Open(client_, table->spec(), options_[copies_.size()].retention));
      ASSIGN_OR_RETURN(const int64_t updates, inherits_ ? state.DownloadUpdates() : 0);
      table->set_updates(updates);
      copies_.push_back({table, state});
    }
    return absl::OkStatus();
  }

  absl::Status Read(std::span<const RowsView> wanted, bool training,
                    std::vector<Rows<float>>& reads) override {
    if (!training) return Peek(wanted, reads);
    RETURN_IF_ERROR(CopyMissing(wanted));
    for (const auto& [i, ids, values] : wanted) copies_[i].table->Gather(ids, values.data());
    return absl::OkStatus();
  }

  absl::Status Apply(std::vector<OwnedRows> gradients, Outgoing& /*push*/) override {
    // A flush since the lookup would have ended the round that it was part of.
    std::vector<RowsView> used(gradients.size());
    for (size_t i = 0; i < gradients.size(); ++i) used[i] = {i, gradients[i].ids};
    RETURN_IF_ERROR(CopyMissing(used));
    for (const RowsView& part : used) {
      for (uint64_t id : part.ids) copies_[part.embedding].seen[id] = true;
    }
    Outgoing step;
    RETURN_IF_ERROR(local_.Apply(std::move(gradients), step));
    return local_client_->Push(step.List());
  }

  void Tune(const proto::Tuning& tuning) override { local_.Tune(tuning_ = tuning); }

  absl::Status Drain(Outgoing* push) override {
    for (size_t i = 0; i < copies_.size(); ++i) {
      const auto& [table, state, seen, start] = copies_[i];
      OwnedRows change = TakeUpdated(copies_[i]);
      if (push == nullptr) continue;
      std::vector<float> floats(change.values.size());
      table->Gather(change.ids, floats.data());
      TakeShareOfFall(change.values, floats, client_.trainers());
      floats.resize(change.ids.size() * state.floats_per_row());
      if (!floats.empty()) table->GatherState(change.ids, floats.data());
      state.Upload(change.ids, floats, table->updates(), *push);
      push->AddRows(tables_[i], std::move(change));
    }
    return absl::OkStatus();
  }

  absl::Status Forget(size_t embedding, std::span<const uint64_t> ids) override {
    copies_[embedding].table->Remove(ids);
    return copies_[embedding].state.Delete(ids);
  }

 private:
  // The trainer's own copy of an embedding.
  struct LocalCopy {
    std::shared_ptr<SparseTable> table;
    GeoState state;
    // The rows that this round has copied: whether each has had a gradient, and how they were then.
    absl::flat_hash_map<uint64_t, bool> seen;
    OwnedRows start;
  };

  // Ends its round. A row that was only read is left out, or the pservers would store it, even if
  // it has been deleted since.
  static OwnedRows TakeUpdated(LocalCopy& copy) {
    const auto [ids, values] = std::exchange(copy.start, {});
    const size_t dim = copy.table->spec().dim();
    OwnedRows updated;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (!copy.seen[ids[i]]) continue;
      updated.ids.push_back(ids[i]);
      updated.values.insert(updated.values.end(), values.begin() + i * dim,
                            values.begin() + (i + 1) * dim);
    }
    copy.seen.clear();
    return updated;
  }

  // Copies no row. But within a round, those that it has copied are the ones that go with the dense
  // weights, as a checkpointed activation needs.
  absl::Status Peek(std::span<const RowsView> wanted, std::vector<Rows<float>>& reads) {
    if (std::ranges::all_of(copies_, [](const LocalCopy& copy) { return copy.seen.empty(); }))
      return RowSync::Read(wanted, /*training=*/false, reads);
    for (const auto& [i, ids, values] : wanted) {
      if (!ids.empty()) RETURN_IF_ERROR(client_.Pull({{tables_[i], ids, values}}));
      const SparseTable& table = *copies_[i].table;
      for (size_t j = 0; j < ids.size(); ++j) {
        if (copies_[i].seen.contains(ids[j]))
          table.Gather(ids.subspan(j, 1), &values[j * table.spec().dim()]);
      }
    }
    return absl::OkStatus();
  }

  // With one pull for all embeddings.
  absl::Status CopyMissing(std::span<const RowsView> wanted) {
    for (const RowsView& part : wanted) {
      LocalCopy& copy = copies_[part.embedding];
      for (uint64_t id : part.ids) {
        if (copy.seen.try_emplace(id).second) copy.start.ids.push_back(id);
      }
    }
    std::vector<RowsView> missing;
    for (size_t i = 0; i < copies_.size(); ++i) {
      auto& [ids, values] = copies_[i].start;
      const size_t dim = options_[i].dim;
      const size_t known = values.size() / dim;
      values.resize(ids.size() * dim);
      if (known < ids.size())
        missing.push_back(
            {i, std::span(ids).subspan(known), std::span(values).subspan(known * dim)});
    }
    if (missing.empty()) return absl::OkStatus();
    std::vector<Rows<float>> reads;
    RETURN_IF_ERROR(RowSync::Read(missing, /*training=*/true, reads));
    RETURN_IF_ERROR(client_.Pull(reads));
    for (const RowsView& part : missing) RETURN_IF_ERROR(Keep(part));
    return absl::OkStatus();
  }

  absl::Status Keep(const RowsView& pulled) {
    const auto& [index, ids, values] = pulled;
    const auto& [table, state, seen, start] = copies_[index];
    // The state of a row that the local copy has had before is the newer one.
    std::vector<uint64_t> unseen;
    if (inherits_) {
      for (size_t position : table->FindAbsent(ids)) unseen.push_back(ids[position]);
    }
    table->Assign(ids, values.data());
    std::vector<float> inherited(unseen.size() * state.floats_per_row());
    RETURN_IF_ERROR(state.Download(unseen, inherited));
    if (!inherited.empty()) table->AssignState(unseen, inherited.data());
    return absl::OkStatus();
  }

  Client& client_;
  const std::vector<TableOptions> options_;
  std::unique_ptr<Client> local_client_;
  RowSync local_;
  proto::Tuning tuning_;
  std::vector<LocalCopy> copies_;
  // The pservers have state from before the local copy was made.
  bool inherits_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowSync>> MakeGeoRows(Client& client, const WeightLayout& layout,
                                                     const DistributeOptions& options) {
  std::vector<TableOptions> tables = TablesOf(layout, options);
  auto made = std::make_unique<GeoRows>(client, tables);
  const UpdateRule shared = GeoSharedRule();
  for (TableOptions& table : tables) {
    table.optimizer = shared.optimizer;
    table.weight_decay = shared.weight_decay;
    table.schedule = shared.schedule;
  }
  RETURN_IF_ERROR(made->Open(client, tables));
  return made;
}

}  // namespace shardline
