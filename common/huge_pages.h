#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shardline {

inline constexpr size_t kHugePageBytes = 2 << 20;

// Asks for huge pages for as much of the memory as fills them. It must not have been touched yet.
inline void AskForHugePages(void* data, size_t bytes) {
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePageBytes;
  if (bytes < skipped + kHugePageBytes) return;
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / kHugePageBytes * kHugePageBytes,
          MADV_HUGEPAGE);
}

// Zeros for a large array that is read at random, and would otherwise miss the TLB at every row.
template <typename T>
std::vector<T> InHugePages(size_t count) {
  std::vector<T> values;
  values.reserve(count);
  AskForHugePages(values.data(), count * sizeof(T));
  values.resize(count);
  return values;
}

}  // namespace shardline
