// What a test can see and change in the host's stand-in for CUDA.
#pragma once

#include <atomic>
#include <cstdint>
#include <set>

namespace shardline::host_runtime {

struct State {
  int launches = 0;
  // Of memory. A GPU queues each as it does a launch.
  int fills = 0;
  std::atomic<int> waits = 0;
  std::atomic<int64_t> bytes_to_device = 0;
  std::atomic<int64_t> bytes_to_host = 0;
  // The source lines of the barriers that were reached.
  std::set<int> barriers;
  // The barrier on this line holds nobody back.
  int removed_barrier = 0;
  // A kernel has trapped, so all calls fail.
  std::atomic<bool> stopped = false;
};

State& state();
void Reset();

}  // namespace shardline::host_runtime
