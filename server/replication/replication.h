// A pserver's part in a job with --replicas 2. docs/replicas.md has the design.
#pragma once

#include <atomic>

#include "server/coordination/coordinator.h"
#include "server/replication/feed.h"
#include "server/replication/keeper.h"

namespace shardline {

// Answers a pserver's two neighbours, and gets its share from one of them. Thread-safe.
class Replication final : public proto::Replication::Service {
 public:
  // The references must outlive it.
  Replication(Identity own, Coordinator& coordinator, ShardTables& tables, Outbox& outbox,
              int threads);

  // Makes this process the pserver, and returns its share. That is empty if the next pserver has no
  // copy: either the job is new, or its trainers will find that both copies are lost.
  absl::StatusOr<Share> ClaimShare();
  // Call once the shard has taken up `share`.
  void Open(const Share& share);

  // These end its calls: the first that of ClaimShare, and the second, once that has returned, the
  // rest.
  void StopClaiming() { next_.Close(); }
  void Stop();

  proto::Location previous() { return keeper_.previous(); }
  proto::ShardStatus::Copies Describe();

 private:
  grpc::Status Claim(grpc::ServerContext* context, ServingStream* stream) override;
  grpc::Status Follow(grpc::ServerContext* context, ServingStream* stream) override;

  absl::StatusOr<Greeting> Greet(const grpc::ServerContext& context, ServingStream& stream);
  absl::Status CheckFollower(const Greeting& greeting);
  proto::Location location();

  const Identity own_;
  Coordinator& coordinator_;
  Outbox& outbox_;
  // 0 until the next pserver has given it one.
  std::atomic<int64_t> generation_ = 0;
  Neighbour next_;
  Keeper keeper_;
  Feed feed_;
};

}  // namespace shardline
