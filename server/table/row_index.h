#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "common/prefetch.h"
#include "rpc/routing.h"
#include "server/table/index_memory.h"

namespace shardline {

// Maps the ids of one bucket to row numbers, by linear probing over 12-byte slots. It grows by 40%
// when 80% full, so an id costs 15 to 21 bytes; a table that doubles would take up to 30.
// Not thread-safe, except for PrefetchSlot.
class RowIndex {
 public:
  static constexpr uint32_t kAbsent = (1u << 31) - 1;

  // The row, not the id, marks a free slot, so every id is valid.
  struct [[gnu::packed]] Slot {
    uint64_t id = 0;
    uint32_t row : 31 = kAbsent;
    // For the owner to use. A new slot has it set.
    uint32_t changed : 1 = 1;
  };

  // Null if `id` is absent. `hash` is HashId(id) throughout.
  Slot* Find(uint64_t id, uint64_t hash) const {
    if (size_ == 0) return nullptr;
    Slot& slot = slots()[Probe(id, hash)];
    return slot.row == kAbsent ? nullptr : &slot;
  }

  // `id` must be absent.
  void Insert(uint64_t id, uint64_t hash, uint32_t row, IndexMemory& memory) {
    const size_t capacity = slots().size();
    if ((size_ + size_t{1}) * 5 > capacity * 4) {
      // Buckets fill at the same rate. Different first sizes keep them from all growing at once.
      Grow(capacity == 0 ? 20 + BucketOfHash(hash) % 8 : capacity * 7 / 5, memory);
    }
    slots()[Probe(id, hash)] = {id, row};
    ++size_;
  }

  // A hole would end the probes for the ids behind it, so those are put in again.
  void Erase(Slot& slot) {
    slot.row = kAbsent;
    --size_;
    for (size_t i = After(&slot - slots().data()); slots()[i].row != kAbsent; i = After(i))
      Place(std::exchange(slots()[i], Slot()));
  }

  // If the index grows meanwhile this fetches the wrong address, which does no harm.
  void PrefetchSlot(uint64_t hash) const {
    const auto slot = reinterpret_cast<uintptr_t>(slots().data()) + Home(hash) * sizeof(Slot);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Prefetch<Access::kRead>(reinterpret_cast<const void*>(slot), 2 * kCacheLineBytes);
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Slot& slot : slots()) {
      if (slot.row != kAbsent) visit(slot);
    }
  }

  size_t size() const { return size_; }

 private:
  std::span<Slot> slots() const {
    return {first_.load(std::memory_order_relaxed), capacity_.load(std::memory_order_relaxed)};
  }
  // Uses the low bits. Ids arrive sorted by the high ones, and would otherwise pile up in one run.
  size_t Home(uint64_t hash) const { return ((hash & 0xffffffff) * slots().size()) >> 32; }
  size_t After(size_t i) const { return i + 1 == slots().size() ? 0 : i + 1; }

  // The slot that holds `id`, or the free one where it would go.
  size_t Probe(uint64_t id, uint64_t hash) const {
    const std::span<const Slot> all = slots();
    size_t i = Home(hash);
    while (all[i].row != kAbsent && all[i].id != id) {
      if (++i == all.size()) i = 0;
    }
    return i;
  }

  void Place(Slot slot) { slots()[Probe(slot.id, HashId(slot.id))] = slot; }

  void Grow(size_t capacity, IndexMemory& memory) {
    const Buffer old = std::exchange(memory_, memory.Allocate(capacity * sizeof(Slot)));
    std::ranges::uninitialized_fill(memory_.As<Slot>(), Slot());
    first_.store(memory_.As<Slot>().data(), std::memory_order_relaxed);
    capacity_.store(capacity, std::memory_order_relaxed);
    for (const Slot& slot : old.As<Slot>()) {
      if (slot.row != kAbsent) Place(slot);
    }
  }

  Buffer memory_;
  // The slots in that. They are atomic for PrefetchSlot, which holds no lock.
  std::atomic<Slot*> first_ = nullptr;
  std::atomic<uint32_t> capacity_ = 0;
  uint32_t size_ = 0;
};

}  // namespace shardline
