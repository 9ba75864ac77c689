#pragma once

#include <memory>
#include <string>

#include "cluster/cluster.h"
#include "proto/pserver.grpc.pb.h"
#include "worker/client/remote/connection.h"

namespace shardline::internal {

// The way to one pserver, wherever that is now. Thread-safe.
class Route {
 public:
  using Stub = proto::ParameterServer::Stub;

  // `name` is what errors call the pserver. `cluster` gives the timeouts and the credentials.
  Route(std::string name, std::string endpoint, const Cluster& cluster);

  std::shared_ptr<grpc::Channel> channel();
  std::shared_ptr<Stub> stub();
  Connection& connection() { return connection_; }
  // For the one call that is made after that has been closed.
  Connection& farewell() { return farewell_; }

  // If `location` is that of a later process, turns all calls to it.
  void Follow(const proto::Location& location);

 private:
  void Refresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const Credentials credentials_;
  const absl::Duration silence_;
  Connection connection_;
  Connection farewell_;
  Mutex mutex_;
  proto::Location location_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Stub> stub_ ABSL_GUARDED_BY(mutex_);
  Deadline made_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline::internal
