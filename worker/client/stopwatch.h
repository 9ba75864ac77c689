#pragma once

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/mutex.h"

namespace shardline {

// Adds up the time that one thread spends on one kind of work.
class Stopwatch {
 public:
  // Runs until the result is destroyed.
  [[nodiscard]] auto Run() {
    return absl::Cleanup([this, start = Now()] { total_ += Since(start); });
  }

  // The time since the last call.
  absl::Duration Take() { return std::exchange(total_, absl::ZeroDuration()); }

 private:
  absl::Duration total_;
};

}  // namespace shardline
