#include "common/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <string_view>

#include "grpc/support/sync.h"

// gRPC's public API takes a socket mutator, but it installs no header that declares one. These
// follow src/core/lib/iomgr/socket_mutator.h, and tests/common/channel_test.cc checks that they
// still do.
struct grpc_socket_mutator_vtable {
  bool (*mutate_fd)(int fd, grpc_socket_mutator*);
  int (*compare)(grpc_socket_mutator*, grpc_socket_mutator*);
  void (*destroy)(grpc_socket_mutator*);
  void* mutate_fd_with_usage;
};

struct grpc_socket_mutator {
  const grpc_socket_mutator_vtable* vtable;
  gpr_refcount references;
};

void grpc_socket_mutator_init(grpc_socket_mutator*, const grpc_socket_mutator_vtable*);

namespace shardline {

grpc_socket_mutator* NewUnpacedSocketMutator() {
  // gRPC calls mutate_fd for outgoing and listening sockets; accepted ones inherit the setting.
  static constexpr grpc_socket_mutator_vtable kTable = {
      .mutate_fd =
          [](int fd, grpc_socket_mutator*) {
            constexpr std::string_view kReno = "reno";
            setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
            return true;  // If that was refused, the socket is only slower.
          },
      .compare = [](grpc_socket_mutator*, grpc_socket_mutator*) { return 0; },
      .destroy = [](grpc_socket_mutator* mutator) { delete mutator; }};
  auto* mutator = new grpc_socket_mutator;
  grpc_socket_mutator_init(mutator, &kTable);
  return mutator;
}

}  // namespace shardline
