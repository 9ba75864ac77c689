#pragma once

#include <memory>

#include "server/durability/shard_tables.h"
#include "server/replication/neighbour.h"

namespace shardline {

// Sends a pserver's changes to the next pserver, and tells the outbox which of them that one holds.
// Thread-safe.
class Feed {
 public:
  // The references must outlive it.
  Feed(ShardTables& tables, Outbox& outbox) : tables_(tables), outbox_(outbox) {}

  // Answers a call of Follow, until its stream breaks or another call comes.
  absl::Status Serve(const Greeting& greeting, const proto::Location& own,
                     grpc::ServerContext& context, ServingStream& stream);
  // Ends that call, and any to come.
  void Stop();

 private:
  struct Call {
    grpc::ServerContext& context;
    ServingStream& stream;
    absl::Duration lease;
  };

  // These return when the stream has broken.
  absl::Status SendChanges(const Call& call, std::optional<int64_t> position);
  void ReadReceipts(const Call& call);
  bool Send(const Call& call, proto::Change& change);
  // Returns the position of the share that it has sent.
  absl::StatusOr<int64_t> SendWhole(const Call& call);
  void SwitchTo(const Call* call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  ShardTables& tables_;
  Outbox& outbox_;
  Mutex mutex_;
  const Call* current_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // The current call's, while it sends the whole share. A call that is stuck in a write cannot let
  // go of it, so the next call does.
  std::shared_ptr<const void> pause_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shardline
