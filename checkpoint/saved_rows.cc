#include "checkpoint/saved_rows.h"

#include <algorithm>
#include <utility>

#include "checkpoint/sha256.h"
#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

// How much of a file is in memory at a time.
constexpr size_t kWindowBytes = 8 << 20;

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
absl::Status Merge(std::vector<SavedRows> lists, SavedShard::Visitor visit) {
  const auto next_hash = [](const SavedRows& list) { return HashId(list.ids.front()); };
  const auto drop = [](SavedRows& list, size_t count) {
    list = list.Slice(count, list.ids.size() - count);
  };
  while (true) {
    std::erase_if(lists, [](const SavedRows& list) { return list.ids.empty(); });
    if (lists.empty()) return absl::OkStatus();
    SavedRows& first = *std::ranges::min_element(lists, {}, next_hash);
    size_t count = first.ids.size();
    for (SavedRows& other : lists) {
      if (&other == &first) continue;
      if (other.ids.front() == first.ids.front()) drop(other, 1);
      if (other.ids.empty()) continue;
      const auto end = std::ranges::lower_bound(first.ids, next_hash(other), {}, HashId);
      count = std::clamp<size_t>(end - first.ids.begin(), 1, count);
    }
    RETURN_IF_ERROR(visit(first.Slice(0, count)));
    drop(first, count);
  }
}

// Takes the rows up to one hash off the front of each list, and at most `most` of any.
std::vector<SavedRows> TakeWindow(std::vector<SavedRows>& lists, size_t most) {
  uint64_t last_hash = UINT64_MAX;
  for (const SavedRows& list : lists) {
    if (list.ids.size() > most) last_hash = std::min(last_hash, HashId(list.ids[most - 1]));
  }
  std::vector<SavedRows> window;
  for (SavedRows& list : lists) {
    const auto near = list.ids.first(std::min(most, list.ids.size()));
    // The last of them is looked at by itself, so that even ids that are out of order get on.
    const bool all = near.empty() || HashId(near.back()) <= last_hash;
    const size_t count =
        all ? near.size() : std::ranges::upper_bound(near, last_hash, {}, HashId) - near.begin();
    window.push_back(list.Slice(0, count));
    list = list.Slice(count, list.ids.size() - count);
  }
  return window;
}

}  // namespace

absl::StatusOr<Safetensors> ReadVerified(const std::filesystem::path& path,
                                         const proto::SavedFile& expected,
                                         const OnProgress& progress) {
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  const std::string_view bytes = mapped.bytes();
  if (std::ssize(bytes) != expected.bytes()) {
    return BadInput(path.string(), " has ", bytes.size(), " bytes, but was saved with ",
                    expected.bytes());
  }
  FileDigest digest;
  while (digest.bytes < expected.bytes()) {
    const std::string_view window = bytes.substr(digest.bytes, kWindowBytes);
    digest.Extend(window);
    mapped.Release(window);
    if (progress) progress(std::ssize(window));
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

absl::StatusOr<SavedShard> SavedShard::Read(const Checkpoint& checkpoint, int index,
                                            std::string_view since, OnProgress progress) {
  const bool dense_file = index == checkpoint.manifest().files_size();
  SavedShard shard;
  shard.has_dense_ = dense_file || !checkpoint.manifest().has_dense_file();
  shard.has_sparse_ = !dense_file;
  shard.progress_ = std::move(progress);
  for (const auto& [folder, manifest] : checkpoint.layers()) {
    if (!since.empty() && manifest.id() == since && !shard.layers_.empty()) return shard;
    const proto::SavedFile& listed = dense_file ? manifest.dense_file() : manifest.files(index);
    Layer& layer = shard.layers_.emplace_back();
    layer.path = folder / std::filesystem::path(listed.name()).filename();
    ASSIGN_OR_RETURN(layer.file, ReadVerified(layer.path, listed, shard.progress_));
    layer.changes_only.assign(listed.changes_only().begin(), listed.changes_only().end());
    if (layer.changes_only.empty()) return shard;
  }
  return BadInput(shard.layers_.back().path, " has only changes, and its manifest no parent");
}

absl::StatusOr<std::vector<SavedShard>> SavedShard::ReadAll(const Checkpoint& checkpoint,
                                                            const OnProgress& progress) {
  std::vector<SavedShard> shards;
  for (int index = 0; index < Count(checkpoint); ++index) {
    ASSIGN_OR_RETURN(shards.emplace_back(), Read(checkpoint, index, /*since=*/"", progress));
  }
  return shards;
}

bool SavedShard::Layer::HasOnlyChanges(const std::string& table) const {
  return std::ranges::count(changes_only, table) > 0;
}

bool SavedShard::HasOnlyChanges(const std::string& table) const {
  return std::ranges::all_of(layers_,
                             [&](const Layer& layer) { return layer.HasOnlyChanges(table); });
}

absl::Status SavedShard::ForEachRun(const proto::TableSpec& spec, Visitor visit) const {
  if (!(IsDense(spec) ? has_dense_ : has_sparse_)) return absl::OkStatus();
  std::vector<SavedRows> lists;
  for (const Layer& layer : layers_) {
    ASSIGN_OR_RETURN(lists.emplace_back(), FindRows(layer.file, layer.path, spec));
    if (!layer.HasOnlyChanges(spec.name())) break;
  }
  const size_t row_bytes = sizeof(uint64_t) + spec.dim() * sizeof(float);
  const auto counted = [&](const SavedRows& run) {
    if (progress_) progress_(static_cast<int64_t>(run.weights.size_bytes()));
    return visit(run);
  };
  while (std::ranges::any_of(lists, [](const SavedRows& list) { return !list.ids.empty(); })) {
    const std::vector<SavedRows> window = TakeWindow(lists, kWindowBytes / row_bytes);
    RETURN_IF_ERROR(Merge(window, counted));
    for (size_t i = 0; i < window.size(); ++i) {
      const auto& [ids, weights, state, stamps] = window[i];
      for (std::string_view part :
           {AsBytes(ids), AsBytes(weights), AsBytes(state), AsBytes(stamps)})
        layers_[i].file.file().Release(part);
    }
  }
  return absl::OkStatus();
}

int64_t BytesToRead(const Checkpoint& checkpoint, int passes) {
  int64_t bytes = checkpoint.manifest().dense_file().bytes();
  for (const Checkpoint::Layer& layer : checkpoint.layers()) {
    for (const proto::SavedFile& file : layer.manifest.files()) bytes += file.bytes();
  }
  for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
    if (!table.spec().trainer_state())
      bytes += passes * table.rows() * table.spec().dim() * sizeof(float);
  }
  return bytes;
}

absl::StatusOr<std::string> WeightsSha256(const Checkpoint& checkpoint,
                                          const OnProgress& progress) {
  ASSIGN_OR_RETURN(const std::vector<SavedShard> shards, SavedShard::ReadAll(checkpoint, progress));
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
        return absl::OkStatus();
      }));
    }
  }
  return digest.Hex();
}

}  // namespace shardline
