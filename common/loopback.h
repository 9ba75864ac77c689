#pragma once

struct grpc_socket_mutator;

namespace shardline {

// Makes gRPC's sockets use Reno congestion control, which any user may choose. Where a machine's
// default is BBR, its pacing timers nearly double the CPU time of a transfer over loopback, which
// has no congestion to control. For ChannelArguments::SetSocketMutator, which takes ownership.
grpc_socket_mutator* NewUnpacedSocketMutator();

}  // namespace shardline
