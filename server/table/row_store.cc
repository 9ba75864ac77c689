#include "server/table/row_store.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "common/huge_pages.h"

namespace shardline {
namespace {

// The first slab takes at most this much, unless one row does.
constexpr uint64_t kFirstSlabBytes = 64 << 10;

}  // namespace

RowStore::RowStore(int64_t row_floats)
    : row_floats_(row_floats),
      first_bits_(std::bit_width(kFirstSlabBytes / (row_floats * sizeof(float)) / 2)) {}

RowStore::~RowStore() {
  for (int bits = first_bits_; bits < std::ssize(slabs_) && slabs_[bits] != nullptr; ++bits)
    munmap(slabs_[bits], SlabBytes(bits));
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
  if (const uint32_t place = number + (1u << first_bits_); std::has_single_bit(place)) {
    const int bits = std::countr_zero(place);
    void* slab = mmap(nullptr, SlabBytes(bits), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slab == MAP_FAILED) throw std::bad_alloc();
    // Rows are reached at random, and with small pages each would miss the TLB.
    if (SlabBytes(bits) >= kHugePageBytes) madvise(slab, SlabBytes(bits), MADV_HUGEPAGE);
    slabs_[bits] = static_cast<float*>(slab);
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
