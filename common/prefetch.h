#pragma once

#include <cstddef>

namespace shardline {

inline constexpr size_t kCacheLineBytes = 64;

enum class Access { kRead, kWrite };

// Starts to fetch the cache lines of `bytes` from `address`, which need not be valid. kWrite also
// takes them from other cores' caches, which a later store would otherwise have to wait for.
//
// In assembly because GCC needs a -march for `prefetchw`, which every x86-64 accepts, and drops
// calls to a function that does nothing but __builtin_prefetch.
template <Access kAccess>
inline void Prefetch(const void* address, size_t bytes = 1) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    // NOLINTNEXTLINE(bugprone-branch-clone): it does not look at the instructions.
    if constexpr (kAccess == Access::kWrite) {
      asm volatile("prefetchw (%0,%1)" : : "r"(address), "r"(offset));
    } else {
      asm volatile("prefetcht0 (%0,%1)" : : "r"(address), "r"(offset));
    }
  }
}

}  // namespace shardline
