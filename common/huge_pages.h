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

// New memory that begins on a huge page, for `munmap` to take back, or null. `bytes` is a whole
// number of huge pages, and `flags` are added to mmap's.
inline char* MapHugePages(size_t bytes, int flags = 0) {
  void* const start = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const size_t before = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  char* const data = static_cast<char*>(start) + before;
  if (before > 0) munmap(start, before);
  munmap(data + bytes, kHugePageBytes - before);
  AskForHugePages(data, bytes);
  return data;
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
