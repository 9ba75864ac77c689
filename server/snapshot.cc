#include "server/snapshot.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/routing.h"
#include "common/shard.h"
#include "common/table_spec.h"

namespace shardline {
namespace {

using StoredRows = std::vector<SparseTable::StoredRow>;

// Appends `count` floats of each row, starting at its float `first`.
absl::Status AppendColumns(FileWriter& file, const StoredRows& rows, int64_t first, int64_t count) {
  for (const SparseTable::StoredRow& row : rows) {
    RETURN_IF_ERROR(file.Append(AsBytes(std::span(row.floats + first, count))));
  }
  return absl::OkStatus();
}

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

void InsertOwned(const SavedRows& rows, ShardPlace place, bool weights_only, SparseTable& table) {
  // The ids are in hash order, so this shard's are one range.
  const auto owned = std::ranges::equal_range(
      rows.ids, place.index, {}, [&](uint64_t id) { return ShardOfId(id, place.count); });
  const int64_t first_float = (owned.begin() - rows.ids.begin()) * table.spec().dim();
  const int slots = StateSlots(table.spec().optimizer());
  table.Insert(owned, rows.weights.data() + first_float,
               weights_only ? nullptr : rows.state.data() + first_float * slots);
}

}  // namespace

absl::StatusOr<proto::SaveResponse> WriteSnapshot(const proto::SaveRequest& request,
                                                  TableList tables, ShardPlace place) {
  const std::filesystem::path folder = request.folder();
  if (!IsFolder(folder)) {
    return Failure("cannot see ", folder.string(),
                   "; checkpoints need a folder that all processes share under one path");
  }
  std::ranges::sort(tables, {}, [](const auto& table) { return table->spec().name(); });
  proto::SaveResponse response;
  std::vector<StoredRows> rows;
  std::vector<TensorLayout> layout;
  std::vector<TensorLayout> floats;
  for (const auto& table : tables) {
    const proto::TableSpec& spec = table->spec();
    const int64_t count = std::ssize(rows.emplace_back(table->ListRows()));
    layout.push_back({IdsTensor(spec.name()), "U64", {count}});
    floats.push_back({WeightsTensor(spec.name()), "F32", {count, spec.dim()}});
    floats.push_back(
        {StateTensor(spec.name()), "F32", {count, StateSlots(spec.optimizer()), spec.dim()}});
    proto::SavedTable& saved = *response.add_tables();
    *saved.mutable_spec() = spec;
    saved.set_rows(count);
    saved.set_updates(table->updates());
  }
  layout.insert(layout.end(), floats.begin(), floats.end());

  const std::string name = request.dense_file() ? "dense.safetensors"
                                                : absl::StrFormat("shard-%d-of-%d.safetensors",
                                                                  place.index, place.count);
  ASSIGN_OR_RETURN(FileWriter file, StartSafetensors(folder / name, layout));
  for (const StoredRows& list : rows) {
    for (const auto& row : list) RETURN_IF_ERROR(file.Append(AsBytes(std::span(&row.id, 1))));
  }
  for (size_t t = 0; t < tables.size(); ++t) {
    const int64_t dim = tables[t]->spec().dim();
    const int64_t slots = StateSlots(tables[t]->spec().optimizer());
    RETURN_IF_ERROR(AppendColumns(file, rows[t], 0, dim));
    RETURN_IF_ERROR(AppendColumns(file, rows[t], dim, dim * slots));
  }
  ASSIGN_OR_RETURN(const FileDigest digest, file.Finish());
  response.mutable_file()->set_name(name);
  response.mutable_file()->set_bytes(digest.bytes);
  response.mutable_file()->set_crc32c(digest.crc32c);
  return response;
}

absl::StatusOr<TableList> ReadSnapshot(const proto::LoadRequest& request,
                                       const Checkpoint& checkpoint, const TableList& tables,
                                       ShardPlace place) {
  const proto::Manifest& manifest = checkpoint.manifest();
  const bool weights_only = request.weights_only();
  const absl::StatusOr<std::vector<int>> positions = MatchTables(manifest, tables, request);
  RETURN_IF_ERROR(WithContext(positions.status(), checkpoint.folder().string()));

  TableList loaded;
  for (size_t t = 0; t < tables.size(); ++t) {
    const proto::SavedTable& saved = manifest.tables((*positions)[t]);
    proto::TableSpec spec = tables[t]->spec();
    // The rows that are not stored are part of the model too.
    *spec.mutable_initializer() = saved.spec().initializer();
    loaded.push_back(
        std::make_shared<SparseTable>(std::move(spec), weights_only ? 0 : saved.updates()));
  }
  for (int file = 0; file < checkpoint.files(); ++file) {
    const bool dense_file = file == manifest.files_size();
    if (!dense_file && !Overlaps(place, {file, manifest.files_size()})) continue;
    if (!dense_file && manifest.has_dense_file() && request.tables() == proto::LoadRequest::DENSE)
      continue;
    ASSIGN_OR_RETURN(const std::vector<SavedRows> rows, checkpoint.ReadFile(file));
    for (size_t t = 0; t < tables.size(); ++t) {
      InsertOwned(rows[(*positions)[t]], place, weights_only, *loaded[t]);
    }
  }
  return loaded;
}

}  // namespace shardline
