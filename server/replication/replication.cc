#include "server/replication/replication.h"

#include <utility>

#include "common/catching.h"
#include "common/log.h"
#include "rpc/channel.h"
#include "server/table/memory_limit.h"

namespace shardline {

Replication::Replication(Identity own, Coordinator& coordinator, ShardTables& tables,
                         Outbox& outbox, int threads)
    : own_(std::move(own)),
      coordinator_(coordinator),
      outbox_(outbox),
      next_(own_, 1),
      keeper_(own_, coordinator.membership(), threads),
      feed_(tables, outbox) {}

proto::Location Replication::location() {
  proto::Location location;
  location.set_endpoint(own_.cluster.pservers[own_.cluster.index]);
  location.set_generation(generation_);
  location.set_restarts(own_.cluster.restarts);
  return location;
}

absl::StatusOr<Share> Replication::ClaimShare() {
  const Cluster& cluster = own_.cluster;
  const Deadline began = Now();
  Greeting greeting;
  *greeting.mutable_caller() = location();
  Mirror mirror({cluster.index, static_cast<int>(cluster.pservers.size())}, cluster.trainers,
                own_.evicts, /*threads=*/1);
  absl::Status taken;
  Deadline deadline = After(cluster.timeouts.start);
  const auto take = [&](const proto::Change& change, CallingStream&) {
    deadline = After(cluster.timeouts.start);
    if (!change.has_welcome()) {
      taken = mirror.Take(change, [](int64_t) {});
      return taken.ok() && !mirror.share();
    }
    next_.Learn(change.welcome().sender());
    generation_ = change.welcome().generation();
    // The previous pserver's copy can come at the same time.
    keeper_.Start(location());
    return change.welcome().has_share();
  };
  absl::Status status;
  do {
    mirror.DropUnfinished();
    status = next_.Call(Neighbour::Method::kClaim, greeting, take);
  } while (absl::IsUnavailable(status) && !next_.closed() && Now() < deadline);

  if (absl::IsFailedPrecondition(status)) return Replaced();
  if (absl::IsUnavailable(status)) {
    return Failure(next_.name(),
                   ", which keeps the copy of this pserver's share, did not answer within ",
                   cluster.timeouts.start, " (SHARDLINE_START_TIMEOUT): ", status.message());
  }
  status.Update(taken);
  RETURN_IF_ERROR(WithContext(status, next_.name()));
  const std::optional<Share>& share = mirror.share();
  if (!share) return Share{.steps = std::vector<int64_t>(cluster.trainers)};
  LogInfo("copied its share of ", BytesOf(share->tables) >> 20, " MB from ", next_.name(), " in ",
          absl::Trunc(Since(began), absl::Milliseconds(1)));
  return *share;
}

void Replication::Open(const Share& share) {
  outbox_.Open(share, absl::StrCat("pserver ", next_.index()), own_.cluster.timeouts.progress);
}

void Replication::Stop() {
  keeper_.Stop();
  feed_.Stop();
}

proto::ShardStatus::Copies Replication::Describe() {
  proto::ShardStatus::Copies copies;
  copies.set_backed_up(outbox_.backed_up());
  keeper_.Describe(copies);
  return copies;
}

absl::StatusOr<Greeting> Replication::Greet(const grpc::ServerContext& context,
                                            ServingStream& stream) {
  RETURN_IF_ERROR(CheckToken(own_.cluster.credentials.token, context));
  proto::ReplicaRequest request;
  if (!stream.Read(&request)) return absl::UnavailableError("the stream broke off");
  RETURN_IF_ERROR(coordinator_.CheckSameJob(request.greeting().job()));
  if (request.greeting().evicts() != own_.evicts)
    return BadInput("it was started with another --when_full");
  return request.greeting();
}

grpc::Status Replication::Claim(grpc::ServerContext* context, ServingStream* stream) {
  return ToGrpc(Catching([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Greeting greeting, Greet(*context, *stream));
    return keeper_.Claim(greeting, location(), [&] { return outbox_.notes(); }, *stream);
  }));
}

absl::Status Replication::CheckFollower(const Greeting& greeting) {
  next_.TurnTo(greeting.caller());
  if (!outbox_.is_open()) return absl::UnavailableError("it is still reading its rows");
  if (greeting.generation() > generation_) {
    coordinator_.membership().Fail(Replaced());
    return Replaced();
  }
  // A caller that names an earlier generation has not heard of this process, and so is outdated.
  if (greeting.caller().generation() < next_.location().generation() ||
      (greeting.generation() != 0 && greeting.generation() < generation_)) {
    return absl::FailedPreconditionError("a later process keeps the copy");
  }
  return absl::OkStatus();
}

grpc::Status Replication::Follow(grpc::ServerContext* context, ServingStream* stream) {
  return ToGrpc(Catching([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Greeting greeting, Greet(*context, *stream));
    RETURN_IF_ERROR(CheckFollower(greeting));
    return feed_.Serve(greeting, location(), *context, *stream);
  }));
}

}  // namespace shardline
