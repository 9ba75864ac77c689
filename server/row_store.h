#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/mutex.h"

namespace shardline {

// The floats of a table's rows, in large slabs that never move. A slab's pages count as memory
// only once they are used. Thread-safe, though not for the contents of a row.
class RowStore {
 public:
  // A little below what 31 bits number, as concurrent pushes check it without a lock.
  static constexpr int64_t kMaxRows = 2'000'000'000;

  explicit RowStore(int64_t row_floats);
  ~RowStore();
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;

  // Adds a row of zeros and returns its number. Throws std::bad_alloc as `new` would.
  uint32_t Add();
  // Its memory stays with the store, for a later Add.
  void Remove(uint32_t number);

  float* row(uint32_t number) const {
    return slabs_[number >> slab_bits_] + (number & ((1u << slab_bits_) - 1)) * row_floats_;
  }
  int64_t row_floats() const { return row_floats_; }
  int64_t size() const { return size_.load(std::memory_order_relaxed); }
  // The most rows that it has had, which is what it has memory for.
  int64_t capacity() const { return capacity_.load(std::memory_order_relaxed); }

 private:
  size_t slab_bytes() const { return (row_floats_ * sizeof(float)) << slab_bits_; }

  const int64_t row_floats_;
  // A slab holds 2^slab_bits_ rows.
  const int slab_bits_;
  // At its full length from the start, so that readers need no lock.
  const std::unique_ptr<float*[]> slabs_;
  Mutex mutex_;
  int64_t slab_count_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> removed_ ABSL_GUARDED_BY(mutex_);
  // Changed only under the lock.
  std::atomic<int64_t> size_ = 0;
  std::atomic<int64_t> capacity_ = 0;
};

}  // namespace shardline
