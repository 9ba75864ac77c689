#pragma once

#include <cuda_runtime.h>
#include <inspection.h>

#include <numeric>

namespace cub {

struct DeviceScan {
  template <typename T>
  static cudaError_t InclusiveSum(void* scratch, size_t& bytes, const T* input, T* output,
                                  int64_t count, cudaStream_t) {
    bytes = 1;
    if (scratch == nullptr) return cudaSuccess;
    // One kernel prepares the tiles' states, and one scans.
    shardline::host_runtime::state().launches += 2;
    std::partial_sum(input, input + count, output);
    return cudaSuccess;
  }
};

}  // namespace cub
