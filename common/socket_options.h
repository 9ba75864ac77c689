#pragma once

#include "absl/time/time.h"

struct grpc_socket_mutator;

namespace shardline {

// Prepares gRPC's sockets. For ChannelArguments::SetSocketMutator, which takes ownership.
//
// On `loopback`, TCP uses Reno congestion control, which any user may choose. Where a machine's
// default is BBR, its pacing timers nearly double the CPU time of a transfer that has no congestion
// to control. A Unix socket is shut down once its peer has taken no data for `silence`.
grpc_socket_mutator* NewSocketMutator(bool loopback, absl::Duration silence);

}  // namespace shardline
