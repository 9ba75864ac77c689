#include "server/row_store.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "common/huge_pages.h"

namespace shardline {
namespace {

// A slab takes between half of this and all of it.
constexpr uint64_t kSlabBytes = 256 << 20;
// Enough for 2 TB.
constexpr int64_t kMaxSlabs = 1 << 14;

}  // namespace

RowStore::RowStore(int64_t row_floats)
    : row_floats_(row_floats),
      slab_bits_(std::bit_width(kSlabBytes / (row_floats * sizeof(float))) - 1),
      slabs_(std::make_unique_for_overwrite<float*[]>(kMaxSlabs)) {}

RowStore::~RowStore() {
  for (int64_t i = 0; i < slab_count_; ++i) munmap(slabs_[i], slab_bytes());
}

uint32_t RowStore::Add() {
  MutexLock lock(mutex_);
  if (!removed_.empty()) {
    const uint32_t number = removed_.back();
    removed_.pop_back();
    std::fill_n(row(number), row_floats_, 0);
    size_.store(size() + 1, std::memory_order_relaxed);
    return number;
  }
  const int64_t number = capacity();
  if (number >> slab_bits_ == slab_count_) {
    if (slab_count_ == kMaxSlabs) throw std::bad_alloc();
    void* slab = mmap(nullptr, slab_bytes(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slab == MAP_FAILED) throw std::bad_alloc();
    // Rows are reached at random, and with small pages each would miss the TLB. A table's first
    // rows do without, so that a small table stays small.
    const size_t small = slab_count_ == 0 ? kHugePageBytes : 0;
    madvise(static_cast<char*>(slab) + small, slab_bytes() - small, MADV_HUGEPAGE);
    slabs_[slab_count_++] = static_cast<float*>(slab);
  }
  size_.store(number + 1, std::memory_order_relaxed);
  capacity_.store(number + 1, std::memory_order_relaxed);
  return static_cast<uint32_t>(number);
}

void RowStore::Remove(uint32_t number) {
  MutexLock lock(mutex_);
  removed_.push_back(number);
  size_.store(size() - 1, std::memory_order_relaxed);
}

}  // namespace shardline
