#include "checkpoint/saved_rows.h"

#include <algorithm>
#include <utility>

#include "checkpoint/sha256.h"
#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

absl::StatusOr<SavedRows> FindRows(const Safetensors& file, const std::string& path,
                                   const proto::TableSpec& spec) {
  SavedRows rows;
  ASSIGN_OR_RETURN(rows.ids, file.Get<uint64_t>(IdsTensor(spec.name())));
  ASSIGN_OR_RETURN(rows.weights, file.Get<float>(WeightsTensor(spec.name())));
  ASSIGN_OR_RETURN(rows.state, file.Get<float>(StateTensor(spec.name())));
  if (file.entries().contains(StampsTensor(spec.name()))) {
    ASSIGN_OR_RETURN(rows.stamps, file.Get<uint32_t>(StampsTensor(spec.name())));
  }
  if (rows.weights.size() != rows.ids.size() * spec.dim() ||
      rows.state.size() != rows.ids.size() * StateShapeOf(spec).floats() ||
      (!rows.stamps.empty() && rows.stamps.size() != rows.ids.size())) {
    return BadInput(path, ": table ", spec.name(), " does not match the manifest");
  }
  return rows;
}

// Of the rows of one id, that of the first list counts.
void Merge(std::vector<SavedRows> lists, absl::FunctionRef<void(const SavedRows&)> visit) {
  const auto next_hash = [](const SavedRows& list) { return HashId(list.ids.front()); };
  const auto drop = [](SavedRows& list, size_t count) {
    list = list.Slice(count, list.ids.size() - count);
  };
  while (true) {
    std::erase_if(lists, [](const SavedRows& list) { return list.ids.empty(); });
    if (lists.empty()) return;
    SavedRows& first = *std::ranges::min_element(lists, {}, next_hash);
    size_t count = first.ids.size();
    for (SavedRows& other : lists) {
      if (&other == &first) continue;
      if (other.ids.front() == first.ids.front()) drop(other, 1);
      if (other.ids.empty()) continue;
      const auto end = std::ranges::lower_bound(first.ids, next_hash(other), {}, HashId);
      count = std::clamp<size_t>(end - first.ids.begin(), 1, count);
    }
    visit(first.Slice(0, count));
    drop(first, count);
  }
}

}  // namespace

absl::StatusOr<Safetensors> ReadVerified(const std::filesystem::path& path,
                                         const proto::SavedFile& expected) {
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  const FileDigest digest = FileDigest::Of(mapped.bytes());
  if (digest.bytes != expected.bytes()) {
    return BadInput(path.string(), " has ", digest.bytes, " bytes, but was saved with ",
                    expected.bytes());
  }
  if (digest.crc32c != expected.crc32c()) {
    return BadInput(path.string(), " is damaged: its checksum differs from the manifest's");
  }
  return Safetensors::Parse(std::move(mapped), path);
}

SavedRows SavedRows::Slice(size_t first, size_t count) const {
  const auto cut = [&](auto values) {
    const size_t width = ids.empty() ? 0 : values.size() / ids.size();
    return values.subspan(first * width, count * width);
  };
  return {cut(ids), cut(weights), cut(state), cut(stamps)};
}

int SavedShard::Count(const Checkpoint& checkpoint) {
  return checkpoint.manifest().files_size() + (checkpoint.manifest().has_dense_file() ? 1 : 0);
}

absl::StatusOr<SavedShard> SavedShard::Read(const Checkpoint& checkpoint, int index) {
  const bool dense_file = index == checkpoint.manifest().files_size();
  SavedShard shard;
  shard.has_dense_ = dense_file || !checkpoint.manifest().has_dense_file();
  shard.has_sparse_ = !dense_file;
  for (const auto& [folder, manifest] : checkpoint.layers()) {
    const proto::SavedFile& listed = dense_file ? manifest.dense_file() : manifest.files(index);
    Layer& layer = shard.layers_.emplace_back();
    layer.path = folder / std::filesystem::path(listed.name()).filename();
    ASSIGN_OR_RETURN(layer.file, ReadVerified(layer.path, listed));
    layer.changes_only.assign(listed.changes_only().begin(), listed.changes_only().end());
    if (layer.changes_only.empty()) return shard;
  }
  return BadInput(shard.layers_.back().path, " has only changes, and its manifest no parent");
}

absl::StatusOr<std::vector<SavedShard>> SavedShard::ReadAll(const Checkpoint& checkpoint) {
  std::vector<SavedShard> shards;
  for (int index = 0; index < Count(checkpoint); ++index) {
    ASSIGN_OR_RETURN(shards.emplace_back(), Read(checkpoint, index));
  }
  return shards;
}

absl::Status SavedShard::ForEachRun(const proto::TableSpec& spec,
                                    absl::FunctionRef<void(const SavedRows&)> visit) const {
  if (!(IsDense(spec) ? has_dense_ : has_sparse_)) return absl::OkStatus();
  std::vector<SavedRows> lists;
  for (const Layer& layer : layers_) {
    ASSIGN_OR_RETURN(lists.emplace_back(), FindRows(layer.file, layer.path, spec));
    if (std::ranges::count(layer.changes_only, spec.name()) == 0) break;
  }
  Merge(std::move(lists), visit);
  return absl::OkStatus();
}

absl::StatusOr<std::string> WeightsSha256(const Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(const std::vector<SavedShard> shards, SavedShard::ReadAll(checkpoint));
  // Files follow each other in hash order, as do the rows within each, so no sorting is needed.
  Sha256 digest;
  for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
    if (table.spec().trainer_state()) continue;
    const size_t dim = table.spec().dim();
    digest.Add(absl::StrCat(table.spec().name(), "\n"));
    for (const SavedShard& shard : shards) {
      RETURN_IF_ERROR(shard.ForEachRun(table.spec(), [&](const SavedRows& rows) {
        for (size_t row = 0; row < rows.ids.size(); ++row) {
          digest.Add(AsBytes(rows.ids.subspan(row, 1)));
          digest.Add(AsBytes(rows.weights.subspan(row * dim, dim)));
        }
      }));
    }
  }
  return digest.Hex();
}

}  // namespace shardline
