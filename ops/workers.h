#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace shardline {

// The threads that an operator may use. They belong to its caller, so that under LibTorch no second
// pool competes for the cores. No result depends on their number.
struct Workers {
  using Task = absl::FunctionRef<void(int64_t)>;

  int threads = 1;
  // Calls `task` for each of [0, count), in any order, and returns when all are done.
  void (*run)(int64_t count, Task task) = [](int64_t count, Task task) {
    for (int64_t i = 0; i < count; ++i) task(i);
  };
};

}  // namespace shardline
