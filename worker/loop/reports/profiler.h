#pragma once

#include <c10/core/Device.h>

#include <filesystem>

#include "absl/status/status.h"

namespace shardline {

// PyTorch's profiler, for the calling thread's operators and all work on a GPU.
class Profiler {
 public:
  Profiler() = default;
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  // Does nothing if it has started already.
  absl::Status Start(c10::Device device);
  // Stops and writes a Chrome trace, if it has started. A failure only warns, so that the run is
  // still saved.
  void Finish(const std::filesystem::path& trace);

 private:
  bool running_ = false;
};

}  // namespace shardline
