// The one way to start a kernel. For .cu files only.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <utility>

#include "ops/cuda/stream.h"

namespace shardline::cuda {

// Throws unless `error` is a success.
void Check(cudaError_t error, const char* action);

inline cudaStream_t Handle(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.handle());
}

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// For a mistake that the host could find only by waiting. As with a bad index in LibTorch, the
// device stops, and the host's next call fails.
__device__ inline void Require(bool condition, const char* message) {
  if (condition) return;
  printf("%s\n", message);
  __trap();
}

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

struct Grid {
  int64_t blocks;
  int threads;
  // For each block's SharedMemory.
  int shared_bytes = 0;
};

template <typename T>
__device__ __forceinline__ T* SharedMemory() {
#ifdef __CUDACC__
  extern __shared__ __align__(128) char memory[];
  return reinterpret_cast<T*>(memory);
#else
  return static_cast<T*>(host_runtime::DynamicSharedMemory());
#endif
}

template <typename... Parameters, typename... Arguments>
void Launch(const Stream& stream, void (*kernel)(Parameters...), Grid grid,
            Arguments... arguments) {
  const auto [blocks, threads, shared_bytes] = grid;
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) Check(cudaErrorInvalidConfiguration, "launch");
  cudaLaunchConfig_t config = {};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.blockDim.x = threads;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = Handle(stream);
  // A kernel has to ask for more than this, on each device.
  if (shared_bytes > 48 << 10) {
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserve shared memory");
  }
  Check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch");
}

// Larger blocks would leave most multiprocessors idle on a small input.
inline constexpr int kMostThreads = 256;

// As many blocks of a kernel as the device runs at once, and their threads.
template <auto kKernel>
std::pair<int64_t, int> FillingDevice() {
  static const std::pair<int, int> kShape = [] {
    std::pair<int, int> shape;
    Check(cudaOccupancyMaxPotentialBlockSize(&shape.first, &shape.second, kKernel, 0, kMostThreads),
          "size a launch");
    return shape;
  }();
  return kShape;
}

template <typename Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) body(i);
}

// Calls `body(i)` for each i in [0, count), in any order.
template <typename Body>
void ForEach(const Stream& stream, int64_t count, Body body) {
  if (count == 0) return;
  const auto [blocks, threads] = FillingDevice<ForEachKernel<Body>>();
  Launch(stream, ForEachKernel<Body>,
         {std::min<int64_t>(blocks, DivideUp(count, threads)), threads}, count, body);
}

// out[i] = value(i).
template <typename T, typename Value>
void Generate(const Stream& stream, T* out, int64_t count, Value value) {
  ForEach(stream, count, [=] __device__(int64_t i) { out[i] = value(i); });
}

// out[row][column] = value(row, column).
template <typename T, typename Value>
void Generate(const Stream& stream, T* out, int64_t rows, int64_t columns, Value value) {
  ForEach(stream, rows * columns,
          [=] __device__(int64_t i) { out[i] = value(i / columns, i % columns); });
}

// The same two, into new memory.
template <typename T, typename Value>
Array<T> Tabulate(const Stream& stream, int64_t count, Value value) {
  const Array<T> array = stream.Allocate<T>(count);
  Generate(stream, array.data(), count, value);
  return array;
}

template <typename T, typename Value>
Array<T> Tabulate(const Stream& stream, int64_t rows, int64_t columns, Value value) {
  const Array<T> array = stream.Allocate<T>(rows * columns);
  Generate(stream, array.data(), rows, columns, value);
  return array;
}

}  // namespace shardline::cuda
