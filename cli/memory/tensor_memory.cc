#include "cli/memory/tensor_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "cli/memory/block_cache.h"

namespace shardline::cli {
namespace {

// malloc serves smaller ones as well, and does not round them up to huge pages.
constexpr size_t kLeastCachedBytes = 8 << 20;

// Static tensors outlive any destructor of ours.
BlockCache& Cache() {
  static auto* const cache = new BlockCache;
  return *cache;
}

void Free(void* data) {
  if (!Cache().TakeBack(data)) c10::free_cpu(data);
}

struct CachingAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes >= kLeastCachedBytes ? Cache().Lend(bytes) : nullptr;
    // That also reports a lack of memory.
    if (data == nullptr) data = c10::alloc_cpu(bytes);
    return {data, data, Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void ReuseTensorMemory() {
  static auto* const allocator = new CachingAllocator;
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

}  // namespace shardline::cli
