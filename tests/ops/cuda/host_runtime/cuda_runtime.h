// As much of CUDA as our .cu files use, on the host. Under a sanitizer each thread of a block is a
// real thread, so that TSan sees a missing barrier. Memory comes from malloc, so that ASan sees an
// overrun. Blocks run one after another, and every call is finished when it returns.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads(int line = __builtin_LINE());
int __syncthreads_or(int predicate, int line = __builtin_LINE());
void __syncwarp();
unsigned __ballot_sync(unsigned lanes, int predicate);
[[noreturn]] void __trap();
inline int __popc(unsigned bits) { return std::popcount(bits); }

// For integers only, as floating-point atomics would give other sums on each run.
template <std::integral T>
T atomicCAS(T* address, T expected, T value) {
  std::atomic_ref(*address).compare_exchange_strong(expected, value, std::memory_order_relaxed);
  return expected;
}

template <std::integral T>
T atomicExch(T* address, T value) {
  return std::atomic_ref(*address).exchange(value, std::memory_order_relaxed);
}

template <std::integral T>
T atomicMin(T* address, T value) {
  const std::atomic_ref target(*address);
  T old = target.load(std::memory_order_relaxed);
  while (value < old && !target.compare_exchange_weak(old, value, std::memory_order_relaxed)) {
  }
  return old;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDeviceCount(int* count);
// Fills the memory with a pattern that is a huge number of any type.
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

namespace shardline::host_runtime {

cudaError_t Run(const cudaLaunchConfig_t& config, const void* function,
                const std::function<void()>& kernel);
cudaError_t AllowSharedBytes(const void* function, int bytes);
void* DynamicSharedMemory();
// For an operation that all lanes of a warp must call with the same argument.
void NoteJointCall(uintptr_t argument);
// For what would be undefined on a GPU.
[[noreturn]] void Fail(const char* mistake);

}  // namespace shardline::host_runtime

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a GPU gets only their bytes");
  return shardline::host_runtime::Run(*config, reinterpret_cast<const void*>(kernel),
                                      [&] { kernel(arguments...); });
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int value) {
  return shardline::host_runtime::AllowSharedBytes(reinterpret_cast<const void*>(kernel), value);
}

// A device so small that threads are quick to start, and that each takes many elements.
template <typename Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, size_t, int) {
  *blocks = 2;
  *threads = 3;
  return cudaSuccess;
}
