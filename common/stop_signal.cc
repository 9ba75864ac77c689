#include "common/stop_signal.h"

#include <atomic>
#include <csignal>

namespace shardline {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

void CatchStopSignal() {
  struct sigaction action{};
  action.sa_handler = [](int) { signalled = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

bool StopSignalled() { return signalled; }

}  // namespace shardline
