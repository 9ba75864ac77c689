// The gRPC settings of both ends of a connection.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "grpcpp/channel.h"
#include "grpcpp/server_builder.h"

namespace shardline {

// A connection of its own to `endpoint`, never through a proxy.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& endpoint);

// Makes `builder` listen on `endpoint`, and fail if another process already does.
void ListenOn(const std::string& endpoint, grpc::ServerBuilder& builder);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace shardline
