// The gRPC settings of both ends of a connection. Either end drops a connection whose peer has
// taken no data for `silence`.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "grpcpp/channel.h"
#include "grpcpp/server_builder.h"

namespace shardline {

// A connection of its own to `endpoint`, never through a proxy.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& endpoint, absl::Duration silence);

// Makes `builder` listen on `endpoint`, and fail if another process already does. Once the server
// has started, `port` holds its port.
void ListenOn(const std::string& endpoint, absl::Duration silence, grpc::ServerBuilder& builder,
              int* port = nullptr);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace shardline
