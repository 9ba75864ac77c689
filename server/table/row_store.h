#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "common/mutex.h"

namespace shardline {

// The floats of a table's rows, in slabs that never move. Each is twice as large as the one before,
// and its pages count as memory only once they are used. Thread-safe, though not for the contents
// of a row.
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
    const uint32_t place = number + (1u << first_bits_);
    const int bits = std::bit_width(place) - 1;
    return slabs_[bits] + (place ^ (1u << bits)) * row_floats_;
  }
  int64_t row_floats() const { return row_floats_; }
  int64_t size() const { return size_.load(std::memory_order_relaxed); }
  // The most rows that it has had, which is what it has memory for.
  int64_t capacity() const { return capacity_.load(std::memory_order_relaxed); }

 private:
  size_t SlabBytes(int bits) const { return (row_floats_ * sizeof(float)) << bits; }

  const int64_t row_floats_;
  // Slab b holds 2^b rows, and this is the first.
  const int first_bits_;
  // A reader needs no lock, as a slab is set before any of its rows is handed out.
  std::array<float*, 32> slabs_{};
  Mutex mutex_;
  std::vector<uint32_t> removed_ ABSL_GUARDED_BY(mutex_);
  // Changed only under the lock.
  std::atomic<int64_t> size_ = 0;
  std::atomic<int64_t> capacity_ = 0;
};

}  // namespace shardline
