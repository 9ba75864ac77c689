#include "launcher/process/relay.h"

#include <fcntl.h>
#include <pty.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "common/file.h"
#include "common/log.h"

namespace shardline {
namespace {

constexpr size_t kBlockBytes = 64 << 10;

// A reader that has gone away, as `head` does, is no reason to stop the job.
void WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written < 0) return;
    text.remove_prefix(written);
  }
}

bool OpenTerminalLike(int terminal_fd, std::array<int, 2>& ends) {
  winsize size{};
  termios modes{};
  if (ioctl(terminal_fd, TIOCGWINSZ, &size) != 0 || tcgetattr(terminal_fd, &modes) != 0)
    return false;
  modes.c_oflag &= ~OPOST;  // The real terminal will translate line ends.
  return openpty(&ends[0], &ends[1], nullptr, &modes, &size) == 0;
}

}  // namespace

absl::StatusOr<Relay> Relay::Open(int target_fd, int log_fd) {
  std::array<int, 2> ends{};
  if (!OpenTerminalLike(target_fd, ends) && pipe(ends.data()) != 0) {
    return Failure("cannot make a pipe: ", ErrnoText());
  }
  for (int fd : ends) fcntl(fd, F_SETFD, FD_CLOEXEC);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  Relay relay;
  relay.source_ = Descriptor(ends[0]);
  relay.child_end_ = Descriptor(ends[1]);
  relay.target_fd_ = target_fd;
  relay.log_fd_ = log_fd;
  return relay;
}

bool Relay::Pump() {
  std::array<char, kBlockBytes> block;
  const ssize_t size = source_.valid() ? read(fd(), block.data(), block.size()) : 0;
  if (size <= 0) {
    if (size == 0 || errno != EAGAIN) source_ = Descriptor();
    return false;
  }
  const std::string_view text(block.data(), size);
  WriteAll(target_fd_, text);
  for (char c : text) {
    partial_line_ += c;
    if (partial_line_.ends_with(kEraseLine)) partial_line_.clear();
    if (c == '\n' || partial_line_.size() == kBlockBytes) {
      WriteAll(log_fd_, std::exchange(partial_line_, {}));
    }
  }
  return true;
}

void Relay::Finish() {
  while (Pump()) {
  }
  if (partial_line_.empty()) return;
  WriteAll(log_fd_, partial_line_);
  // A child that was stopped leaves its progress bar on the line that the launcher writes next.
  if (isatty(target_fd_) != 0) WriteAll(target_fd_, "\n");
}

}  // namespace shardline
