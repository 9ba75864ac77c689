#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "common/prefetch.h"
#include "rpc/routing.h"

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

  // `hash` is HashId(id) throughout.
  uint32_t Find(uint64_t id, uint64_t hash) const {
    return slots_.empty() ? kAbsent : uint32_t{slots_[Probe(id, hash)].row};
  }

  // Null if `id` is absent.
  Slot* FindSlot(uint64_t id, uint64_t hash) {
    if (slots_.empty()) return nullptr;
    Slot& slot = slots_[Probe(id, hash)];
    return slot.row == kAbsent ? nullptr : &slot;
  }

  // `id` must be absent.
  void Insert(uint64_t id, uint64_t hash, uint32_t row) {
    if (++size_ * 5 > slots_.size() * 4) {
      // Buckets fill at the same rate. Different first sizes keep them from all growing at once.
      Rebuild(slots_.empty() ? 20 + BucketOfHash(hash) % 8 : slots_.size() * 7 / 5);
    }
    slots_[Probe(id, hash)] = {id, row};
  }

  // If the index grows meanwhile this fetches the wrong address, which does no harm.
  void PrefetchSlot(uint64_t hash) const {
    const uintptr_t slot = address_.load(std::memory_order_relaxed) +
                           Home(hash, capacity_.load(std::memory_order_relaxed)) * sizeof(Slot);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Prefetch<Access::kRead>(reinterpret_cast<const void*>(slot), 2 * kCacheLineBytes);
  }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (Slot& slot : slots_) {
      if (slot.row != kAbsent) visit(slot);
    }
  }

  // Removes the slots for which `doomed(slot)` is true, and returns their number.
  template <typename Doomed>
  size_t EraseIf(Doomed doomed) {
    const size_t before = size_;
    ForEach([&](Slot& slot) {
      if (!doomed(slot)) return;
      slot.row = kAbsent;
      --size_;
    });
    // The holes would end the probes for the ids behind them.
    if (size_ < before) Rebuild(slots_.size());
    return before - size_;
  }

  size_t size() const { return size_; }

 private:
  // Uses the low bits. Ids arrive sorted by the high ones, and would otherwise pile up in one run.
  static uint64_t Home(uint64_t hash, uint64_t capacity) {
    return ((hash & 0xffffffff) * capacity) >> 32;
  }

  // The slot that holds `id`, or the free one where it would go.
  size_t Probe(uint64_t id, uint64_t hash) const {
    size_t i = Home(hash, slots_.size());
    while (slots_[i].row != kAbsent && slots_[i].id != id) {
      if (++i == slots_.size()) i = 0;
    }
    return i;
  }

  void Rebuild(size_t capacity) {
    std::vector<Slot> old(capacity);
    slots_.swap(old);
    for (const Slot& slot : old) {
      if (slot.row != kAbsent) slots_[Probe(slot.id, HashId(slot.id))] = slot;
    }
    address_.store(reinterpret_cast<uintptr_t>(slots_.data()), std::memory_order_relaxed);
    capacity_.store(slots_.size(), std::memory_order_relaxed);
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
  // Copies of slots_.data() and slots_.size() for PrefetchSlot, which holds no lock.
  std::atomic<uintptr_t> address_ = 0;
  std::atomic<uint64_t> capacity_ = 0;
};

}  // namespace shardline
