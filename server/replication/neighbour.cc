#include "server/replication/neighbour.h"

#include <utility>

#include "rpc/channel.h"
#include "rpc/shard.h"

namespace shardline {

constexpr absl::Duration kRetryPause = absl::Milliseconds(50);

Neighbour::Neighbour(const Identity& own, int distance)
    : own_(own),
      index_(static_cast<int>((own.cluster.index + std::ssize(own.cluster.pservers) + distance) %
                              std::ssize(own.cluster.pservers))) {
  location_.set_endpoint(own.cluster.pservers[index_]);
}

std::string Neighbour::name() {
  return absl::StrCat("pserver ", index_, " at ", location().endpoint());
}

proto::Location Neighbour::location() {
  MutexLock lock(mutex_);
  return location_;
}

void Neighbour::Learn(const proto::Location& location) {
  MutexLock lock(mutex_);
  if (location.generation() > location_.generation()) location_ = location;
}

void Neighbour::TurnTo(const proto::Location& location) {
  MutexLock lock(mutex_);
  if (location.generation() <= location_.generation()) return;
  location_ = location;
  if (call_ != nullptr) call_->TryCancel();
  mutex_.NotifyAll();
}

absl::Status Neighbour::Call(Method method, Greeting greeting,
                             absl::FunctionRef<bool(const proto::Change&, CallingStream&)> take) {
  using Stub = proto::Replication::Stub;
  const Cluster& cluster = own_.cluster;
  proto::JoinRequest& job = *greeting.mutable_job();
  job.mutable_caller()->set_incarnation(own_.incarnation);
  job.set_protocol_version(kProtocolVersion);
  job.set_job(cluster.job);
  job.set_shard(index_);
  job.set_shards(static_cast<int>(cluster.pservers.size()));
  job.set_trainers(cluster.trainers);
  greeting.set_evicts(own_.evicts);

  grpc::ClientContext context;
  SendToken(cluster.credentials.token, context);
  std::string endpoint;
  {
    MutexLock lock(mutex_);
    // The greeting may be meant for a process that has been replaced since.
    if (closed_ || (method == Method::kFollow && greeting.generation() != location_.generation()))
      context.TryCancel();
    call_ = &context;
    endpoint = location_.endpoint();
  }
  // A new channel looks the name up anew.
  Stub stub(MakeChannel(endpoint, cluster.credentials, cluster.timeouts.heartbeat));
  CallingStream stream(stub, method == Method::kClaim ? &Stub::AsyncClaim : &Stub::AsyncFollow,
                       context);
  proto::ReplicaRequest request;
  *request.mutable_greeting() = std::move(greeting);
  stream.set_deadline(After(cluster.timeouts.heartbeat));
  bool wanted = true;
  proto::Change change;
  for (const bool sent = stream.Send(request); sent && wanted && stream.Receive(change);) {
    stream.set_deadline(After(cluster.timeouts.heartbeat));
    wanted = take(change, stream);
    stream.set_deadline(After(cluster.timeouts.heartbeat));
  }
  const grpc::Status status = wanted ? stream.Finish() : grpc::Status::OK;

  MutexLock lock(mutex_);
  call_ = nullptr;
  if (status.error_code() == grpc::UNIMPLEMENTED)
    return BadInput("it was not started with --replicas 2");
  if (!IsNetworkFailure(status)) return FromGrpc(status);
  if (!closed_ && endpoint == location_.endpoint()) mutex_.WaitUntil(After(kRetryPause));
  return absl::UnavailableError(status.error_message());
}

void Neighbour::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  if (call_ != nullptr) call_->TryCancel();
  mutex_.NotifyAll();
}

bool Neighbour::closed() {
  MutexLock lock(mutex_);
  return closed_;
}

}  // namespace shardline
