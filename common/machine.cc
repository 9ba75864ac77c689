#include "common/machine.h"

#include <malloc.h>
#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "absl/strings/numbers.h"

namespace shardline {

int AvailableCores() {
  cpu_set_t mask;
  int64_t cores = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) cores = CPU_COUNT(&mask);
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int ComputeThreads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  int threads = 0;
  if (text != nullptr && absl::SimpleAtoi(text, &threads) && threads > 0) return threads;
  return AvailableCores();
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  // A call may run on any thread. With few arenas it gets the block that the last call freed, which
  // is still in the cache, and fewer of them hoard memory.
  mallopt(M_ARENA_MAX, std::max(1, AvailableCores() / 2));
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

void MakeProductsRepeatable() { setenv("MKL_CBWR", "AUTO", /*replace=*/0); }

}  // namespace shardline
