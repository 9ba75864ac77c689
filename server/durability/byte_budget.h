#pragma once

#include <cstdint>
#include <list>

#include "common/mutex.h"

namespace shardline {

// Caps the bytes that callers hold at once, and serves them in order of arrival so that small
// requests cannot starve a large one. Thread-safe.
class ByteBudget {
 public:
  explicit ByteBudget(int64_t limit) : limit_(limit) {}

  // Returns false at the deadline. More than the whole limit is granted when nothing else is out.
  bool Acquire(int64_t bytes, Deadline deadline) {
    MutexLock lock(mutex_);
    const auto place = queue_.insert(queue_.end(), bytes);
    bool granted = false;
    do {
      granted = place == queue_.begin() && (used_ == 0 || bytes <= limit_ - used_);
    } while (!granted && mutex_.WaitUntil(deadline));
    queue_.erase(place);
    if (granted) used_ += bytes;
    mutex_.NotifyAll();
    return granted;
  }

  void Release(int64_t bytes) {
    MutexLock lock(mutex_);
    used_ -= bytes;
    mutex_.NotifyAll();
  }

 private:
  const int64_t limit_;
  Monitor mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<int64_t> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
