#include "common/socket_options.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <string_view>

#include "common/stall_watch.h"
#include "grpc/support/sync.h"

// gRPC's public API takes a socket mutator, but it installs no header that declares one. These
// follow src/core/lib/iomgr/socket_mutator.h, and tests/common/channel_test.cc checks that they
// still do.
struct grpc_mutate_socket_info {
  enum { kOutgoing, kListening, kAccepted };
  int fd;
  int usage;
};

struct grpc_socket_mutator_vtable {
  bool (*mutate_fd)(int fd, grpc_socket_mutator*);
  int (*compare)(grpc_socket_mutator*, grpc_socket_mutator*);
  void (*destroy)(grpc_socket_mutator*);
  bool (*mutate_fd_with_usage)(const grpc_mutate_socket_info*, grpc_socket_mutator*);
};

struct grpc_socket_mutator {
  const grpc_socket_mutator_vtable* vtable;
  gpr_refcount references;
};

void grpc_socket_mutator_init(grpc_socket_mutator*, const grpc_socket_mutator_vtable*);

namespace shardline {
namespace {

// Room for a window of rows. The default, 208 KB, would put the sender to sleep several times for
// each chunk. The kernel grants no more than net.core.wmem_max.
constexpr int kUnixSendBytes = 4 << 20;

struct Mutator : grpc_socket_mutator {
  bool loopback;
  absl::Duration silence;
};

// A socket whose option is refused is only slower.
bool Prepare(const grpc_mutate_socket_info* socket, grpc_socket_mutator* base) {
  const auto& mutator = *static_cast<Mutator*>(base);
  int family = 0;
  socklen_t size = sizeof(family);
  getsockopt(socket->fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
  if (family != AF_UNIX && mutator.loopback) {
    constexpr std::string_view kReno = "reno";
    setsockopt(socket->fd, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
  }
  if (family == AF_UNIX && socket->usage != grpc_mutate_socket_info::kListening) {
    setsockopt(socket->fd, SOL_SOCKET, SO_SNDBUF, &kUnixSendBytes, sizeof(kUnixSendBytes));
    WatchForStall(socket->fd, mutator.silence);
  }
  return true;
}

}  // namespace

grpc_socket_mutator* NewSocketMutator(bool loopback, absl::Duration silence) {
  static constexpr grpc_socket_mutator_vtable kTable = {
      .compare = [](grpc_socket_mutator*, grpc_socket_mutator*) { return 0; },
      .destroy = [](grpc_socket_mutator* mutator) { delete static_cast<Mutator*>(mutator); },
      .mutate_fd_with_usage = Prepare};
  auto* mutator = new Mutator{{}, loopback, silence};
  grpc_socket_mutator_init(mutator, &kTable);
  return mutator;
}

}  // namespace shardline
