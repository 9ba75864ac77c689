#include "ops/torch/support.h"

#include <ATen/Parallel.h>

#include <atomic>

namespace shardline::ops {

Workers TorchWorkers() {
  // Tasks differ in size, so each thread takes the next one instead of a fixed share.
  const auto run = [](int64_t count, Workers::Task task) {
    std::atomic<int64_t> next = 0;
    at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
      for (int64_t i = next++; i < count; i = next++) task(i);
    });
  };
  return {at::get_num_threads(), run};
}

}  // namespace shardline::ops
