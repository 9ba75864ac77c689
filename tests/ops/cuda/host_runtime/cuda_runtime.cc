#include <cuda_runtime.h>
#include <inspection.h>

#include <barrier>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace shardline::host_runtime {
namespace {

constexpr unsigned kMaxBlockThreads = 1024;

struct Trap {};

struct Block {
  struct CountVotes {
    void operator()() const noexcept { block->verdict = block->votes.exchange(false); }
    Block* block;
  };

  explicit Block(unsigned threads) : barrier(threads, {this}) {}

  std::atomic<bool> votes = false;
  bool verdict = false;
  std::barrier<CountVotes> barrier;
};

thread_local Block* own_block = nullptr;

cudaError_t Health() { return state().stopped ? cudaErrorLaunchFailure : cudaSuccess; }

void RunBlock(const cudaLaunchConfig_t& config, unsigned index,
              const std::function<void()>& kernel) {
  Block block(config.blockDim.x);
  std::vector<std::jthread> threads;
  // Last first, so that a kernel that counts on their order is likely to fail.
  for (unsigned thread = config.blockDim.x; thread-- > 0;) {
    threads.emplace_back([&, thread] {
      gridDim = config.gridDim;
      blockDim = config.blockDim;
      blockIdx.x = index;
      threadIdx.x = thread;
      own_block = &block;
      try {
        kernel();
      } catch (const Trap&) {
        state().stopped = true;
      }
      block.barrier.arrive_and_drop();
    });
  }
}

}  // namespace

State& state() {
  static State state;
  return state;
}

void Reset() {
  std::destroy_at(&state());
  std::construct_at(&state());
}

cudaError_t Run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  if (config.gridDim.x == 0 || config.blockDim.x == 0 || config.blockDim.x > kMaxBlockThreads) {
    return cudaErrorInvalidConfiguration;
  }
  // There is one copy of a kernel's shared memory.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (state().stopped) return Health();
  ++state().launches;
  for (unsigned block = config.gridDim.x; block-- > 0;) RunBlock(config, block, kernel);
  return cudaSuccess;
}

}  // namespace shardline::host_runtime

using shardline::host_runtime::Health;
using shardline::host_runtime::own_block;
using shardline::host_runtime::state;

int __syncthreads_or(int predicate, int line) {
  if (threadIdx.x == 0) state().barriers.insert(line);
  if (line == state().removed_barrier) return 1;
  if (predicate != 0) own_block->votes.store(true, std::memory_order_relaxed);
  own_block->barrier.arrive_and_wait();
  return own_block->verdict;
}

void __syncthreads(int line) { __syncthreads_or(0, line); }

void __trap() { throw shardline::host_runtime::Trap(); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? "unspecified launch failure" : "invalid configuration";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = std::memset(std::malloc(bytes), 0x7b, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  std::memset(memory, byte, bytes);
  return Health();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  (kind == cudaMemcpyHostToDevice ? state().bytes_to_device : state().bytes_to_host) +=
      static_cast<int64_t>(bytes);
  std::memcpy(to, from, bytes);
  return Health();
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  ++state().waits;
  return Health();
}
