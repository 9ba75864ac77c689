#include "server/durability/table_loader.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "checkpoint/saved_rows.h"
#include "rpc/routing.h"
#include "rpc/shard.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

// What the checkpoint has for an open table.
struct Match {
  // Null if it has nothing.
  const proto::SavedTable* saved = nullptr;
  bool weights_only = false;
};

// One for each of `tables`, or an error that lists every difference. It adds what is unexpected to
// `report`.
absl::StatusOr<std::vector<Match>> MatchTables(const proto::Manifest& manifest,
                                               const TableList& tables,
                                               const proto::LoadRequest& request,
                                               proto::LoadResponse& report) {
  std::map<std::string, const proto::SavedTable*> unmatched;
  for (const proto::SavedTable& table : manifest.tables()) {
    if (IsLoaded(table.spec(), request)) unmatched[table.spec().name()] = &table;
  }
  std::vector<Match> matches;
  std::vector<std::string> faults;
  for (const auto& table : tables) {
    const proto::TableSpec& spec = table->spec();
    Match& match = matches.emplace_back();
    const auto found = unmatched.extract(spec.name());
    if (found.empty()) {
      if (!spec.trainer_state()) faults.push_back(absl::StrCat(spec.name(), " was not saved"));
      continue;
    }
    const proto::TableSpec& saved = found.mapped()->spec();
    if (ShapeText(saved) != ShapeText(spec)) {
      faults.push_back(
          absl::StrCat(spec.name(), " was saved as ", ShapeText(saved), ", not ", ShapeText(spec)));
      if (!saved.trainer_state()) report.add_unexpected(spec.name());
      continue;
    }
    match = {found.mapped(), request.weights_only()};
    if (match.weights_only || saved.optimizer().rule_case() == spec.optimizer().rule_case())
      continue;
    match.weights_only = true;
    faults.push_back(absl::StrCat(spec.name(), " was trained with ",
                                  OptimizerName(saved.optimizer()), ", not ",
                                  OptimizerName(spec.optimizer())));
  }
  const size_t fitting = tables.size() - faults.size();
  for (const auto& [name, saved] : unmatched) {
    faults.push_back(name + " is not in the model");
    if (!saved->spec().trainer_state()) report.add_unexpected(name);
  }
  if (faults.empty() || request.partial()) return matches;
  return BadInput("nothing was loaded, as only ", fitting, " of its ", manifest.tables_size(),
                  " tables match the model's ", tables.size(), ": ", absl::StrJoin(faults, "; "));
}

absl::Status InsertOwned(const SavedShard& file, const proto::TableSpec& saved, ShardPlace place,
                         bool weights_only, SparseTable& table) {
  return file.ForEachRun(saved, [&](const SavedRows& run) {
    // The ids are in hash order, so this shard's are one range.
    const auto range = std::ranges::equal_range(
        run.ids, place.index, {}, [&](uint64_t id) { return ShardOfId(id, place.count); });
    const SavedRows owned = run.Slice(range.begin() - run.ids.begin(), range.size());
    table.Insert(owned.ids, owned.weights.data(), weights_only ? nullptr : owned.state.data(),
                 weights_only || owned.stamps.empty() ? nullptr : owned.stamps.data());
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<LoadedTables> LoadTables(const proto::LoadRequest& request,
                                        const Checkpoint& checkpoint, const TableList& tables,
                                        ShardPlace place, const MemoryLimit& limit) {
  const proto::Manifest& manifest = checkpoint.manifest();
  LoadedTables loaded{tables};
  ASSIGN_OR_RETURN(const std::vector<Match> matches,
                   WithContext(MatchTables(manifest, tables, request, loaded.report),
                               checkpoint.folder().string()));

  double bytes = 0;
  for (size_t t = 0; t < tables.size(); ++t) {
    const auto& [saved, weights_only] = matches[t];
    proto::TableSpec spec = tables[t]->spec();
    if (saved == nullptr && !spec.trainer_state()) {
      loaded.report.add_missing(spec.name());
      bytes += static_cast<double>(BytesOf({tables[t]}));
      continue;
    }
    // The rows that are not stored are part of the model too.
    if (saved != nullptr) *spec.mutable_initializer() = saved->spec().initializer();
    const int64_t updates = saved == nullptr || weights_only ? 0 : saved->updates();
    loaded.tables[t] = std::make_shared<SparseTable>(std::move(spec), updates, limit.evict);
    if (saved != nullptr)
      bytes += static_cast<double>(saved->rows()) * loaded.tables[t]->row_bytes() / place.count;
  }
  // This takes the shards to be even, and one that was full when it was saved must load again.
  constexpr double kUnevenness = 1.05;
  if (bytes > kUnevenness * limit.bytes) {
    return limit.Exceeded(absl::StrCat("the rows of ", checkpoint.folder().string()));
  }

  for (int index = 0; index < SavedShard::Count(checkpoint); ++index) {
    const bool dense_file = index == manifest.files_size();
    if (!dense_file && !place.Overlaps({index, manifest.files_size()})) continue;
    if (!dense_file && manifest.has_dense_file() && request.tables() == proto::LoadRequest::DENSE)
      continue;
    ASSIGN_OR_RETURN(const SavedShard file, SavedShard::Read(checkpoint, index));
    for (size_t t = 0; t < tables.size(); ++t) {
      const auto& [saved, weights_only] = matches[t];
      if (saved == nullptr) continue;
      SparseTable& table = *loaded.tables[t];
      RETURN_IF_ERROR(InsertOwned(file, saved->spec(), place, weights_only, table));
      const auto counts = AdmissionSpec(saved->spec());
      if (weights_only || !counts || !table.admission_counts()) continue;
      RETURN_IF_ERROR(InsertOwned(file, *counts, place, weights_only, *table.admission_counts()));
    }
  }
  for (size_t t = 0; t < tables.size(); ++t) {
    if (matches[t].saved == nullptr) continue;
    if (!tables[t]->spec().trainer_state()) loaded.report.add_loaded(tables[t]->spec().name());
    loaded.report.set_listed_rows(loaded.report.listed_rows() + matches[t].saved->rows());
    loaded.report.set_rows(loaded.report.rows() + loaded.tables[t]->rows());
  }
  return loaded;
}

}  // namespace shardline
