#include "common/stall_watch.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <optional>
#include <thread>

#include "absl/time/clock.h"
#include "common/descriptor.h"

namespace shardline {
namespace {

// So many looks fit in a silence that a busy socket will not hold the same amount at every one.
constexpr absl::Duration kLookEvery = absl::Milliseconds(25);

// A descriptor's number may be reused, but a socket's inode is its own.
std::optional<ino_t> SocketBehind(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISSOCK(status.st_mode)) return std::nullopt;
  return status.st_ino;
}

// Counts looks rather than time, as the peer is not to blame while this process is stopped.
void Watch(int descriptor, ino_t socket, absl::Duration silence) {
  absl::Duration stalled;
  for (int unread = 0; stalled < silence; absl::SleepFor(kLookEvery)) {
    const int before = unread;
    if (SocketBehind(descriptor) != socket || ioctl(descriptor, SIOCOUTQ, &unread) != 0) return;
    stalled = unread > 0 && unread == before ? stalled + kLookEvery : absl::ZeroDuration();
  }
  const Descriptor held(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (SocketBehind(held.get()) == socket) shutdown(held.get(), SHUT_RDWR);
}

}  // namespace

void WatchForStall(int socket, absl::Duration silence) {
  if (const auto inode = SocketBehind(socket)) std::thread(Watch, socket, *inode, silence).detach();
}

}  // namespace shardline
