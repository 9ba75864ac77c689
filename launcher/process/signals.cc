#include "launcher/process/signals.h"

#include <csignal>

#include "common/file.h"
#include "common/status.h"

namespace shardline {

absl::StatusOr<Signals> Signals::TakeOver() {
  sigset_t taken;
  sigemptyset(&taken);
  for (int number : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT}) sigaddset(&taken, number);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&taken, SIGHUP);  // Unless under nohup.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &taken, nullptr);
  Signals signals;
  signals.fd_ = Descriptor(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals.fd_.valid()) return Failure("cannot watch signals: ", ErrnoText());
  return signals;
}

void Signals::ReleaseInterrupt() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
}

std::optional<signalfd_siginfo> Signals::Next() const {
  signalfd_siginfo info{};
  if (read(fd(), &info, sizeof(info)) <= 0) return std::nullopt;
  return info;
}

}  // namespace shardline
