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

constexpr int kNotSaved = -1;

// The position in the manifest of each of `tables`, or an error that lists every difference.
absl::StatusOr<std::vector<int>> MatchTables(const proto::Manifest& manifest,
                                             const TableList& tables,
                                             const proto::LoadRequest& request) {
  const bool weights_only = request.weights_only();
  std::map<std::string, int> unmatched;
  for (int i = 0; i < manifest.tables_size(); ++i) {
    const proto::TableSpec& spec = manifest.tables(i).spec();
    if (IsLoaded(spec, request)) unmatched[spec.name()] = i;
  }
  std::vector<int> positions;
  std::vector<std::string> faults;
  for (const auto& table : tables) {
    const proto::TableSpec& spec = table->spec();
    const auto match = unmatched.extract(spec.name());
    if (match.empty() && spec.trainer_state()) {
      positions.push_back(kNotSaved);
      continue;
    }
    if (match.empty()) {
      faults.push_back(absl::StrCat(spec.name(), " was not saved"));
      continue;
    }
    const proto::TableSpec& saved = manifest.tables(match.mapped()).spec();
    if (ShapeText(saved) != ShapeText(spec)) {
      faults.push_back(
          absl::StrCat(spec.name(), " was saved as ", ShapeText(saved), ", not ", ShapeText(spec)));
    } else if (!weights_only && saved.optimizer().rule_case() != spec.optimizer().rule_case()) {
      faults.push_back(absl::StrCat(spec.name(), " was trained with ",
                                    OptimizerName(saved.optimizer()), ", not ",
                                    OptimizerName(spec.optimizer())));
    } else {
      positions.push_back(match.mapped());
    }
  }
  for (const auto& [name, position] : unmatched) faults.push_back(name + " is not in the model");
  if (faults.empty()) return positions;
  return BadInput("nothing was loaded, as only ", positions.size(), " of its ",
                  manifest.tables_size(), " tables match the model's ", tables.size(), ": ",
                  absl::StrJoin(faults, "; "));
}

// Whether shard `other.index` of `other.count` shares a bucket with `place`.
bool Overlaps(ShardPlace place, ShardPlace other) {
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    if (ShardOfBucket(bucket, place.count) == place.index &&
        ShardOfBucket(bucket, other.count) == other.index) {
      return true;
    }
  }
  return false;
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
  });
}

}  // namespace

absl::StatusOr<TableList> LoadTables(const proto::LoadRequest& request,
                                     const Checkpoint& checkpoint, const TableList& tables,
                                     ShardPlace place, const MemoryLimit& limit) {
  const proto::Manifest& manifest = checkpoint.manifest();
  const bool weights_only = request.weights_only();
  ASSIGN_OR_RETURN(
      const std::vector<int> positions,
      WithContext(MatchTables(manifest, tables, request), checkpoint.folder().string()));

  TableList loaded;
  double bytes = 0;
  for (size_t t = 0; t < tables.size(); ++t) {
    if (positions[t] == kNotSaved) {
      loaded.push_back(std::make_shared<SparseTable>(tables[t]->spec(), 0, limit.evict));
      continue;
    }
    const proto::SavedTable& saved = manifest.tables(positions[t]);
    proto::TableSpec spec = tables[t]->spec();
    // The rows that are not stored are part of the model too.
    *spec.mutable_initializer() = saved.spec().initializer();
    loaded.push_back(std::make_shared<SparseTable>(
        std::move(spec), weights_only ? 0 : saved.updates(), limit.evict));
    bytes += static_cast<double>(saved.rows()) * loaded[t]->row_bytes() / place.count;
  }
  // This takes the shards to be even, and one that was full when it was saved must load again.
  constexpr double kUnevenness = 1.05;
  if (bytes > kUnevenness * limit.bytes) {
    return limit.Exceeded(absl::StrCat("the rows of ", checkpoint.folder().string()));
  }

  for (int index = 0; index < SavedShard::Count(checkpoint); ++index) {
    const bool dense_file = index == manifest.files_size();
    if (!dense_file && !Overlaps(place, {index, manifest.files_size()})) continue;
    if (!dense_file && manifest.has_dense_file() && request.tables() == proto::LoadRequest::DENSE)
      continue;
    ASSIGN_OR_RETURN(const SavedShard file, SavedShard::Read(checkpoint, index));
    for (size_t t = 0; t < tables.size(); ++t) {
      if (positions[t] == kNotSaved) continue;
      const proto::TableSpec& saved = manifest.tables(positions[t]).spec();
      RETURN_IF_ERROR(InsertOwned(file, saved, place, weights_only, *loaded[t]));
      const auto counts = AdmissionSpec(saved);
      if (weights_only || !counts || !loaded[t]->admission_counts()) continue;
      RETURN_IF_ERROR(
          InsertOwned(file, *counts, place, weights_only, *loaded[t]->admission_counts()));
    }
  }
  return loaded;
}

}  // namespace shardline
