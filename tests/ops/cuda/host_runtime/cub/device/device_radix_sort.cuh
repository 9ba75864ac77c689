#pragma once

#include <cuda_runtime.h>
#include <inspection.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <typename T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}

  T* Current() const { return d_buffers[selector]; }
  T* Alternate() const { return d_buffers[selector ^ 1]; }

  T* d_buffers[2];
  int selector = 0;
};

// Each result ends in the other buffer, which a caller must be ready for.
struct DeviceRadixSort {
  template <typename Key>
  static cudaError_t SortKeys(void* scratch, size_t& bytes, DoubleBuffer<Key>& keys, int64_t count,
                              int, int end_bit, cudaStream_t) {
    if (!Begin(scratch, bytes, end_bit)) return cudaSuccess;
    std::sort(keys.Alternate(), std::copy_n(keys.Current(), count, keys.Alternate()));
    keys.selector ^= 1;
    return cudaSuccess;
  }

  template <typename Value>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, DoubleBuffer<uint32_t>& keys,
                               DoubleBuffer<Value>& values, int64_t count, int, int end_bit,
                               cudaStream_t) {
    if (!Begin(scratch, bytes, end_bit)) return cudaSuccess;
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return keys.Current()[i] << (32 - end_bit); });
    for (int64_t i = 0; i < count; ++i) {
      keys.Alternate()[i] = keys.Current()[order[i]];
      values.Alternate()[i] = values.Current()[order[i]];
    }
    keys.selector ^= 1;
    values.selector ^= 1;
    return cudaSuccess;
  }

 private:
  // Counts what CUB queues for a long array: a histogram and its scan, a pass for each 8 bits, and
  // a fill for each of those.
  static bool Begin(void* scratch, size_t& bytes, int bits) {
    bytes = 1;
    if (scratch == nullptr) return false;
    shardline::host_runtime::state().launches += 2 + (bits + 7) / 8;
    shardline::host_runtime::state().fills += 2 + (bits + 7) / 8;
    return true;
  }
};

}  // namespace cub
