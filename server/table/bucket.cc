#include "server/table/bucket.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

namespace shardline {
namespace {

int64_t CopyBytes(const float* copy, const BucketStorage& storage) {
  const int64_t floats = copy == nullptr ? 0 : storage.rows.row_floats();
  return Bucket::kCopyOverheadBytes + floats * sizeof(float);
}

}  // namespace

float* Bucket::Add(uint64_t id, uint64_t hash, BucketStorage& storage) {
  if (frozen_ != nullptr && frozen_->copies.try_emplace(id).second) {
    storage.copied_bytes += CopyBytes(nullptr, storage);
  }
  const uint32_t number = storage.rows.Add();
  index_.Insert(id, hash, number, storage.indexes);
  ++changed_;
  return storage.rows.row(number);
}

void Bucket::ForEach(const BucketStorage& storage, RowVisitor visit) {
  index_.ForEach([&](const RowIndex::Slot& slot) { visit(slot.id, storage.rows.row(slot.row)); });
}

bool Bucket::Remove(uint64_t id, BucketStorage& storage) {
  RowIndex::Slot* slot = index_.Find(id, HashId(id));
  if (slot == nullptr) return false;
  if (frozen_ != nullptr) SetAside(*slot, storage);
  changed_ -= slot->changed;
  storage.rows.Remove(slot->row);
  index_.Erase(*slot);
  ++generation_;
  return true;
}

int64_t Bucket::RemoveIf(BucketStorage& storage, absl::FunctionRef<bool(const float*)> doomed) {
  std::vector<uint64_t> ids;
  ForEach(storage, [&](uint64_t id, const float* row) {
    if (doomed(row)) ids.push_back(id);
  });
  for (uint64_t id : ids) Remove(id, storage);
  return std::ssize(ids);
}

void Bucket::SetAside(const RowIndex::Slot& slot, BucketStorage& storage) {
  const auto [entry, first_change] = frozen_->copies.try_emplace(uint64_t{slot.id});
  if (!first_change) return;
  if (frozen_->Covers(slot)) {
    const int64_t floats = storage.rows.row_floats();
    entry->second = std::make_unique_for_overwrite<float[]>(floats);
    std::copy_n(storage.rows.row(slot.row), floats, entry->second.get());
  }
  storage.copied_bytes += CopyBytes(entry->second.get(), storage);
}

int64_t Bucket::Freeze(bool changes_only) {
  const int64_t rows = changes_only ? changed_ : index_.size();
  if (rows > 0) frozen_ = std::make_unique<Frozen>(changes_only);
  return rows;
}

void Bucket::Thaw(BucketStorage& storage, RowVisitor visit) {
  const std::unique_ptr<Frozen> frozen = std::exchange(frozen_, nullptr);
  if (frozen == nullptr) return;
  std::vector<std::tuple<uint64_t, uint64_t, const float*>> rows;
  const auto add = [&](uint64_t id, const float* row) { rows.emplace_back(HashId(id), id, row); };
  index_.ForEach([&](RowIndex::Slot& slot) {
    if (frozen->copies.contains(uint64_t{slot.id})) return;
    if (frozen->Covers(slot)) add(slot.id, storage.rows.row(slot.row));
    changed_ -= slot.changed;
    slot.changed = 0;
  });
  for (const auto& [id, copy] : frozen->copies) {
    if (copy != nullptr) add(id, copy.get());
    storage.copied_bytes -= CopyBytes(copy.get(), storage);
  }
  std::ranges::sort(rows);
  for (const auto& [hash, id, row] : rows) visit(id, row);
}

}  // namespace shardline
