#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "cluster/cluster.h"
#include "proto/replication.grpc.pb.h"
#include "rpc/timed_stream.h"

namespace shardline {

using Greeting = proto::ReplicaRequest::Greeting;
// The two ends of either call of proto/replication.proto.
using CallingStream = TimedStream<proto::ReplicaRequest, proto::Change>;
using ServingStream = grpc::ServerReaderWriter<proto::Change, proto::ReplicaRequest>;

// What a pserver is to its neighbours.
struct Identity {
  // With the credentials for calling.
  Cluster cluster;
  bool evicts = false;
  uint64_t incarnation = 0;
};

// How a pserver calls the one before or after it, wherever that is now. Thread-safe.
class Neighbour {
 public:
  // `own` must outlive it. `distance` is -1 or 1.
  Neighbour(const Identity& own, int distance);

  int index() const { return index_; }
  // Such as "pserver 2 at HOST:PORT".
  std::string name();
  proto::Location location();
  // Takes note of a later process. The call in progress goes on, or is ended.
  void Learn(const proto::Location& location);
  void TurnTo(const proto::Location& location);

  enum class Method { kClaim, kFollow };
  // Makes one call, which begins with `greeting` and the facts of the job. `take` gets each answer,
  // and returns whether to go on. The call ends if the neighbour is silent for the heartbeat
  // timeout. After a failure of the network it returns Unavailable, and not at once.
  absl::Status Call(Method method, Greeting greeting,
                    absl::FunctionRef<bool(const proto::Change&, CallingStream&)> take);

  // Ends the call in progress, and any to come.
  void Close();
  bool closed();

 private:
  const Identity& own_;
  const int index_;
  Monitor mutex_;
  proto::Location location_ ABSL_GUARDED_BY(mutex_);
  grpc::ClientContext* call_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shardline
