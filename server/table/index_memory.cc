#include "server/table/index_memory.h"

#include <utility>

#include "common/huge_pages.h"
#include "common/mapped_memory.h"
#include "rpc/routing.h"

namespace shardline {
namespace {

// With smaller indexes, those of all buckets together would not fill a huge page.
constexpr size_t kLeastBytes = kHugePageBytes / kBuckets;
// The end of a region that is too short for an index is wasted.
constexpr size_t kLeastIndexesPerRegion = 16;

Buffer MapRegion(size_t bytes) {
  const Buffer mapped = MapMemory(bytes + kHugePageBytes);
  Buffer region =
      mapped.After(-reinterpret_cast<uintptr_t>(mapped.data()) % kHugePageBytes).First(bytes);
  AskForHugePages(region.data(), bytes);
  return region;
}

}  // namespace

Buffer IndexMemory::Allocate(size_t bytes) {
  if (bytes < kLeastBytes) return {std::make_shared_for_overwrite<char[]>(bytes), bytes};
  MutexLock lock(mutex_);
  if (rest_.size() < bytes)
    rest_ = MapRegion((kLeastIndexesPerRegion * bytes / kHugePageBytes + 1) * kHugePageBytes);
  return std::exchange(rest_, rest_.After(bytes)).First(bytes);
}

}  // namespace shardline
