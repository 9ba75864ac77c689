#include "python/native/interrupter.h"

#include <unistd.h>

#include <atomic>

namespace shardline::python {
namespace {

constexpr absl::Duration kGrace = absl::Milliseconds(500);

// Those of the Watch that lives.
struct sigaction outer_action;
std::atomic<sem_t*> to_wake = nullptr;
std::atomic<int> presses_left = 0;
std::atomic<bool> any_press = false;

void OnInterrupt(int /*number*/) {
  any_press = true;
  sem_t* semaphore = to_wake;
  if (--presses_left == 0 && semaphore != nullptr) sem_post(semaphore);
}

}  // namespace

Interrupter::Watch::Watch(Interrupter& interrupter, int presses) : interrupter_(interrupter) {
  {
    MutexLock lock(interrupter_.mutex_);
    ++interrupter_.calls_;
  }
  sigaction(SIGINT, nullptr, &outer_action);
  // Python's handler has none of these forms.
  if (outer_action.sa_handler == SIG_DFL || outer_action.sa_handler == SIG_IGN ||
      (outer_action.sa_flags & SA_SIGINFO) != 0) {
    return;
  }
  to_wake = &interrupter_.pressed_;
  presses_left = presses;
  struct sigaction action = outer_action;
  action.sa_handler = OnInterrupt;
  installed_ = sigaction(SIGINT, &action, nullptr) == 0;
}

Interrupter::Watch::~Watch() {
  if (installed_) sigaction(SIGINT, &outer_action, nullptr);
  if (any_press.exchange(false)) outer_action.sa_handler(SIGINT);
  to_wake = nullptr;
  MutexLock lock(interrupter_.mutex_);
  ++interrupter_.calls_;
  interrupter_.mutex_.NotifyAll();
}

Interrupter::Interrupter() {
  sem_init(&pressed_, /*pshared=*/0, /*value=*/0);
  listener_ = std::thread(&Interrupter::Listen, this);
}

Interrupter::~Interrupter() {
  {
    MutexLock lock(mutex_);
    ending_ = true;
  }
  sem_post(&pressed_);
  listener_.join();
  sem_destroy(&pressed_);
}

// A handler of the program's own may mean to carry on, so it is overruled only when the user
// insists. Signals do not concern threads other than the main one.
std::optional<int> Interrupter::PressesToInterrupt() {
  if (PyThread_get_thread_native_id() != static_cast<uint64_t>(getpid())) return std::nullopt;
  // `signal` wraps this module's getsignal in something twenty times as slow.
  const py::module_ signals = py::module_::import("_signal");
  return signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler")) ? 1 : 2;
}

void Interrupter::Listen() {
  while (true) {
    if (sem_wait(&pressed_) != 0) continue;
    const Deadline deadline = After(kGrace);
    MutexLock lock(mutex_);
    if (ending_) return;
    const int64_t call = calls_;
    if (call % 2 == 0) continue;
    while (calls_ == call && mutex_.WaitUntil(deadline)) {
    }
    if (calls_ == call) source_.request_stop();
  }
}

}  // namespace shardline::python
