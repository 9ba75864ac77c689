#pragma once

#include <semaphore.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>

#include "common/mutex.h"
#include "python/native/errors.h"

namespace shardline::python {

// Turns Ctrl-C into a request to stop, while Python's main thread is in a call and so cannot run a
// signal handler. The call first has a moment to end by itself, so that a program which catches
// KeyboardInterrupt can still save.
class Interrupter {
 public:
  // Lives as long as the call. Only the main thread may make one.
  class Watch {
   public:
    // It takes this many presses. The process's own handler hears of them only at the end, so that
    // no Python code within the call is cut short.
    Watch(Interrupter& interrupter, int presses);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

   private:
    Interrupter& interrupter_;
    bool installed_ = false;
  };

  Interrupter();
  ~Interrupter();

  std::stop_source& source() { return source_; }

  // As Unlocked, but with a Watch if this is the main thread.
  template <typename Call>
  decltype(Unlocked(std::declval<Call>())) Run(Call call) {
    const std::optional<int> presses = PressesToInterrupt();
    return Unlocked([&] {
      std::optional<Watch> watch;
      if (presses) watch.emplace(*this, *presses);
      return call();
    });
  }

 private:
  static std::optional<int> PressesToInterrupt();
  void Listen();

  std::stop_source source_;
  // The only kind of wake-up that a signal handler may give.
  sem_t pressed_{};
  Monitor mutex_;
  // Odd during a call.
  int64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread listener_;
};

}  // namespace shardline::python
