// The gRPC settings of both ends of a connection. Either end drops a connection whose peer has
// taken no data for `silence`.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cluster/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_context.h"

namespace shardline {

// A connection of its own to `endpoint`, never through a proxy.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& endpoint,
                                           const Credentials& credentials, absl::Duration silence);

// Makes `builder` listen on `endpoint`, and fail if another process already does. Once the server
// has started, `port` holds its port. A caller may send `window_bytes` ahead on each stream, which
// takes about twice as much memory.
void ListenOn(const std::string& endpoint, const Credentials& credentials, absl::Duration silence,
              int window_bytes, grpc::ServerBuilder& builder, int* port = nullptr);

// An empty token is neither sent nor asked for.
void SendToken(const std::string& token, grpc::ClientContext& context);
absl::Status CheckToken(const std::string& token, const grpc::ServerContext& context);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);
// Whether a call may be made again. Of these codes a pserver itself gives only UNAVAILABLE, while
// it reads its rows or once it has been replaced.
bool IsNetworkFailure(const grpc::Status& status);

}  // namespace shardline
