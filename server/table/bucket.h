#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/table/row_index.h"
#include "server/table/row_store.h"

namespace shardline {

// What the buckets of one table share.
struct BucketStorage {
  explicit BucketStorage(int64_t row_floats) : rows(row_floats) {}

  RowStore rows;
  IndexMemory indexes;
  // Taken by the copies that frozen buckets keep.
  std::atomic<int64_t> copied_bytes = 0;
};

// The rows of a table whose hashes begin alike. It knows which have changed since the last
// snapshot.
//
// A snapshot freezes every bucket at once and then thaws one after another. In between, the first
// change to a row sets a copy aside, so the snapshot sees one moment while updates go on.
//
// Hold its table's lock on it for each call but PrefetchSlot, and to use a row. `hash` is
// HashId(id).
class alignas(kCacheLineBytes) Bucket {
 public:
  using RowVisitor = absl::FunctionRef<void(uint64_t id, const float* row)>;

  // What a copy takes beyond its floats.
  static constexpr int64_t kCopyOverheadBytes = 64;

  void PrefetchSlot(uint64_t hash) const { index_.PrefetchSlot(hash); }

  // These two return null if there is no such row.
  float* Find(uint64_t id, uint64_t hash, const BucketStorage& storage) const {
    const RowIndex::Slot* slot = index_.Find(id, hash);
    return slot == nullptr ? nullptr : storage.rows.row(slot->row);
  }
  float* FindToChange(uint64_t id, uint64_t hash, BucketStorage& storage) {
    RowIndex::Slot* slot = index_.Find(id, hash);
    if (slot == nullptr) return nullptr;
    if (frozen_ != nullptr) SetAside(*slot, storage);
    if (slot->changed == 0) {
      slot->changed = 1;
      ++changed_;
    }
    return storage.rows.row(slot->row);
  }

  // Returns a row of zeros for an id that is absent.
  float* Add(uint64_t id, uint64_t hash, BucketStorage& storage);

  void ForEach(const BucketStorage& storage, RowVisitor visit);
  // Returns whether there was such a row.
  bool Remove(uint64_t id, BucketStorage& storage);
  // Returns how many rows it removed.
  int64_t RemoveIf(BucketStorage& storage, absl::FunctionRef<bool(const float* row)> doomed);
  // Differs after a removal, when a row that was found before may have become another id's.
  uint32_t generation() const { return generation_; }

  // Returns how many rows Thaw will visit: all, or those changed since the last Freeze.
  int64_t Freeze(bool changes_only);
  // Visits those rows as they were at the Freeze, in HashId order.
  void Thaw(BucketStorage& storage, RowVisitor visit);

 private:
  struct Frozen {
    bool Covers(const RowIndex::Slot& slot) const { return !changes_only || slot.changed != 0; }

    bool changes_only = false;
    // Every id that has changed since. The copy is null if the snapshot does not cover it.
    absl::flat_hash_map<uint64_t, std::unique_ptr<float[]>> copies;
  };

  void SetAside(const RowIndex::Slot& slot, BucketStorage& storage);

  RowIndex index_;
  uint32_t changed_ = 0;
  uint32_t generation_ = 0;
  std::unique_ptr<Frozen> frozen_;
};
static_assert(sizeof(Bucket) == kCacheLineBytes);

}  // namespace shardline
