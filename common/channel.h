// The gRPC settings of both ends of a connection. Either end drops a connection whose peer has
// taken no data for `silence`.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_context.h"

namespace shardline {

// The name of the Unix socket that stands for `endpoint`, or "" if that is on another machine.
// It is abstract: like a port, it belongs to the network namespace and goes with its process.
std::string UnixSocketFor(const std::string& endpoint);

// A connection of its own to `endpoint`, never through a proxy, and through `unix_socket` if given.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& endpoint,
                                           const Credentials& credentials, absl::Duration silence,
                                           const std::string& unix_socket = "");

// Makes `builder` listen on `endpoint`, and fail if another process already does. Once the server
// has started, `port` holds its port.
void ListenOn(const std::string& endpoint, const Credentials& credentials, absl::Duration silence,
              grpc::ServerBuilder& builder, int* port = nullptr);
// After ListenOn.
void AlsoListenOn(const std::string& unix_socket, const Credentials& credentials,
                  grpc::ServerBuilder& builder);

// An empty token is neither sent nor asked for.
void SendToken(const std::string& token, grpc::ClientContext& context);
absl::Status CheckToken(const std::string& token, const grpc::ServerContext& context);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace shardline
