#include "cluster/stop_signal.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace shardline {
namespace {

std::atomic<bool> signalled = false;
std::atomic<pid_t> catcher = 0;

void OnSignal(int number) {
  if (getpid() == catcher) {
    signalled = true;
    return;
  }
  // A forked helper, such as a worker of a pool, is ended in this way.
  std::signal(number, SIG_DFL);
  std::raise(number);
}

auto CurrentHandler() {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  return action.sa_handler;
}

}  // namespace

void CatchStopSignal() {
  struct sigaction action{};
  catcher = getpid();
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

void CatchStopSignalIfUnhandled() {
  if (CurrentHandler() == SIG_DFL) CatchStopSignal();
}

void ReleaseStopSignal() {
  if (CurrentHandler() == OnSignal) std::signal(SIGTERM, SIG_DFL);
}

bool StopSignalled() { return signalled; }

}  // namespace shardline
