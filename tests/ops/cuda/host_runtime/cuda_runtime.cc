#include <block.h>
#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>
#include <inspection.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

namespace shardline::host_runtime {
namespace {

constexpr unsigned kMaxBlockThreads = 1024;
// What a kernel gets without asking, and the most that the oldest GPU has.
constexpr size_t kUsualSharedBytes = 48 << 10;
constexpr int kMaxSharedBytes = 64 << 10;

// There is one copy of a kernel's static shared memory, so launches take turns.
std::mutex launches;

std::map<const void*, size_t>& SharedBytesAllowed() {
  static auto& allowed = *new std::map<const void*, size_t>;
  return allowed;
}

cudaError_t Health() { return state().stopped ? cudaErrorLaunchFailure : cudaSuccess; }

}  // namespace

State& state() {
  static State state;
  return state;
}

void Reset() {
  std::destroy_at(&state());
  std::construct_at(&state());
}

cudaError_t Run(const cudaLaunchConfig_t& config, const void* function,
                const std::function<void()>& kernel) {
  const std::lock_guard lock(launches);
  if (config.gridDim.x == 0 || config.blockDim.x == 0 || config.blockDim.x > kMaxBlockThreads ||
      config.dynamicSmemBytes > std::max(kUsualSharedBytes, SharedBytesAllowed()[function])) {
    return cudaErrorInvalidConfiguration;
  }
  if (state().stopped) return Health();
  ++state().launches;
  for (unsigned block = config.gridDim.x; block-- > 0;) RunBlock(config, block, kernel);
  return cudaSuccess;
}

cudaError_t AllowSharedBytes(const void* function, int bytes) {
  if (bytes > kMaxSharedBytes) return cudaErrorInvalidConfiguration;
  const std::lock_guard lock(launches);
  SharedBytesAllowed()[function] = bytes;
  return cudaSuccess;
}

void* DynamicSharedMemory() { return OwnThread().shared_memory; }

void NoteJointCall(uintptr_t argument) {
  OwnThread().joint_calls = OwnThread().joint_calls * 0x9e3779b97f4a7c15 + argument;
}

}  // namespace shardline::host_runtime

using shardline::host_runtime::Fail;
using shardline::host_runtime::Health;
using shardline::host_runtime::kWarpSize;
using shardline::host_runtime::OwnThread;
using shardline::host_runtime::state;

int __syncthreads_or(int predicate, int line) {
  if (threadIdx.x == 0) state().barriers.insert(line);
  if (line == state().removed_barrier) return 1;
  return static_cast<int>(OwnThread().block->Wait(predicate != 0));
}

unsigned __ballot_sync(unsigned lanes, int predicate) {
  if (lanes != ~0U) Fail("only whole warps vote here");
  return OwnThread().warp->Wait(unsigned{predicate != 0} << threadIdx.x % kWarpSize);
}

void __syncwarp() { OwnThread().warp->Wait(0); }

void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes != 0)
    Fail("an asynchronous copy is not aligned");
  std::memset(to, 0xff, bytes);
  OwnThread().copies.push_back({to, from, bytes, OwnThread().committed_batches});
}

void __pipeline_commit() { ++OwnThread().committed_batches; }

void __pipeline_wait_prior(int batches) {
  for (auto& due = OwnThread().copies;
       !due.empty() && due.front().batch < OwnThread().committed_batches - batches; due.pop_front())
    std::memcpy(due.front().to, due.front().from, due.front().bytes);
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
  ++state().fills;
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
