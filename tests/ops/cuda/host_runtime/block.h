// Runs the threads of one block of a kernel.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace shardline::host_runtime {

inline constexpr unsigned kWarpSize = 32;

class Barrier {
 public:
  virtual ~Barrier() = default;

  // Returns the union of the threads' `votes`, once all that have not left are here.
  virtual uint32_t Wait(uint32_t votes) = 0;
  virtual void Leave() = 0;
};

struct AsyncCopy {
  void* to;
  const void* from;
  size_t bytes;
  int batch;
};

struct Thread {
  unsigned index = 0;
  Barrier* block = nullptr;
  Barrier* warp = nullptr;
  void* shared_memory = nullptr;
  std::deque<AsyncCopy> copies;
  int committed_batches = 0;
  // A hash of the calls that all lanes of a warp must make alike.
  uint64_t joint_calls = 0;
};

// The one that is running.
Thread& OwnThread();

// Thrown by a kernel that stops the device.
struct Trap {};

void RunBlock(const cudaLaunchConfig_t& config, unsigned index,
              const std::function<void()>& kernel);

}  // namespace shardline::host_runtime
