#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shardline {

inline constexpr size_t kHugePageBytes = 2 << 20;

// Zeros that are in huge pages as far as they fill them. A large array that is read at random would
// otherwise miss the TLB at every row.
template <typename T>
std::vector<T> InHugePages(size_t count) {
  std::vector<T> values;
  values.reserve(count);
  const size_t skipped = -reinterpret_cast<uintptr_t>(values.data()) % kHugePageBytes;
  if (const size_t bytes = count * sizeof(T); bytes >= skipped + kHugePageBytes) {
    madvise(reinterpret_cast<char*>(values.data()) + skipped,
            (bytes - skipped) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
  values.resize(count);
  return values;
}

}  // namespace shardline
