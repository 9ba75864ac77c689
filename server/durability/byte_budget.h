#pragma once

#include <cstdint>
#include <list>

#include "common/mutex.h"
#include "server/coordination/waiter.h"

namespace shardline {

// Caps the bytes that callers hold at once, and serves them in order of arrival so that small
// requests cannot starve a large one. Thread-safe.
class ByteBudget {
 public:
  // A place in the queue, and then the bytes, for as long as it lives. More than the whole limit is
  // granted when nothing else is out.
  class Claim {
   public:
    Claim(ByteBudget& budget, int64_t bytes) : budget_(budget), bytes_(bytes) {
      MutexLock lock(budget_.mutex_);
      budget_.queue_.push_back(this);
      budget_.Grant();
    }
    ~Claim() {
      MutexLock lock(budget_.mutex_);
      if (granted_) {
        budget_.used_ -= bytes_;
      } else {
        budget_.queue_.remove(this);
      }
      budget_.Grant();
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    // Waits no longer than that.
    bool GrantedBy(Deadline deadline) const {
      MutexLock lock(budget_.mutex_);
      while (!granted_ && Now() < deadline) budget_.mutex_.WaitUntil(deadline);
      return granted_;
    }

    // If it is not granted yet, wakes `waiter` when it is.
    bool Granted(const Waiter& waiter) {
      MutexLock lock(budget_.mutex_);
      if (!granted_) waiters_.Add(waiter);
      return granted_;
    }

   private:
    friend class ByteBudget;

    ByteBudget& budget_;
    const int64_t bytes_;
    bool granted_ = false;
    Waiters waiters_;
  };

  explicit ByteBudget(int64_t limit) : limit_(limit) {}

 private:
  void Grant() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!queue_.empty() && (used_ == 0 || queue_.front()->bytes_ <= limit_ - used_)) {
      used_ += queue_.front()->bytes_;
      queue_.front()->granted_ = true;
      queue_.front()->waiters_.Wake();
      queue_.pop_front();
      mutex_.NotifyAll();
    }
  }

  const int64_t limit_;
  Monitor mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Claim*> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
