#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/mutex.h"

namespace shardline {

// The result of a call that never blocks. It is empty if the caller must ask again after a change.
using Poll = std::optional<absl::Status>;

// Tells the pushes that wait, and hold no thread meanwhile, when to ask again. Thread-safe.
class ChangeSignal {
 public:
  // Read it before asking, so that no change is missed.
  int64_t changes() {
    MutexLock lock(mutex_);
    return changes_;
  }

  // Calls `wake` once, as soon as there have been more changes than `seen`. It must not block.
  void CallAfter(int64_t seen, std::function<void()> wake) {
    {
      MutexLock lock(mutex_);
      if (changes_ == seen) return waiting_.push_back(std::move(wake));
    }
    wake();
  }

  // Blocks until `ask` has an answer, which it must at `deadline`.
  template <typename Ask>
  absl::Status Await(Deadline deadline, Ask ask) {
    while (true) {
      const int64_t seen = changes();
      if (Poll answer = ask()) return *std::move(answer);
      MutexLock lock(mutex_);
      if (changes_ == seen) mutex_.WaitUntil(deadline);
    }
  }

  void Notify() {
    std::vector<std::function<void()>> woken;
    {
      MutexLock lock(mutex_);
      ++changes_;
      woken.swap(waiting_);
      mutex_.NotifyAll();
    }
    for (const auto& wake : woken) wake();
  }

 private:
  Monitor mutex_;
  int64_t changes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::function<void()>> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
