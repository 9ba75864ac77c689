// Locks that Clang's thread-safety analysis understands. They wrap the standard library's because
// ThreadSanitizer cannot see into the prebuilt absl::Mutex.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "absl/time/time.h"

namespace shardline {

// A moment on the monotonic clock.
using Deadline = std::chrono::steady_clock::time_point;

inline Deadline Now() { return std::chrono::steady_clock::now(); }
inline Deadline After(absl::Duration wait) { return Now() + absl::ToChronoNanoseconds(wait); }
inline absl::Duration Until(Deadline deadline) { return absl::FromChrono(deadline - Now()); }
inline absl::Duration Since(Deadline moment) { return -Until(moment); }

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// A mutex whose holder can wait for a change in the state that it guards.
class ABSL_LOCKABLE Monitor : public Mutex {
 public:
  // Releases the lock until NotifyAll or the deadline. Returns false if the deadline has passed.
  bool WaitUntil(Deadline deadline) {
    return changed_.wait_until(*this, deadline) == std::cv_status::no_timeout;
  }
  // For a thread of this process that waits for another which cannot hang.
  void Wait() { changed_.wait(*this); }
  void NotifyAll() { changed_.notify_all(); }

 private:
  std::condition_variable_any changed_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.lock();
  }
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace shardline
