#pragma once

#include "grpcpp/server_builder.h"

namespace shardline {

// A gRPC service that runs on threads of its own. When it is destroyed, the gRPC server must have
// been shut down, and must still exist.
class AsyncService {
 public:
  virtual ~AsyncService() = default;

  // These come before and after the gRPC server starts.
  virtual void AddTo(grpc::ServerBuilder& builder) = 0;
  virtual void Start() = 0;
};

}  // namespace shardline
