#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/cluster.h"
#include "common/shard.h"
#include "common/thread_pool.h"
#include "server/graph_shard.h"
#include "server/incoming_push.h"
#include "server/joint_step.h"
#include "server/membership.h"
#include "server/push_ledger.h"
#include "server/rendezvous.h"
#include "server/snapshot.h"

namespace shardline {

// A shard whose rows are in this process: all that a pserver does, without the network.
class LocalShard final : public Shard {
 public:
  // The shard that `cluster`'s pserver serves, or the only one if it has no pservers. Large
  // updates are spread over `threads`.
  LocalShard(Cluster cluster, int threads);

  absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) override;
  absl::Status Leave(const proto::LeaveRequest& request) override;
  absl::StatusOr<bool> StopRequested(const proto::Caller& caller) override;
  absl::Status RequestStop(const proto::Caller& caller) override;
  absl::StatusOr<proto::OpenTableResponse> OpenTable(
      const proto::OpenTableRequest& request) override;
  absl::Status Pull(const proto::PullRequest& request, ChunkSink sink) override;
  absl::Status Push(const proto::PushHeader& header, const Buffer& payload) override;
  absl::StatusOr<proto::AwaitOthersResponse> AwaitOthers(
      const proto::AwaitOthersRequest& request) override;
  absl::StatusOr<proto::GraphSummary> OpenGraph(const proto::OpenGraphRequest& request) override;
  absl::StatusOr<proto::GraphAnswer> QueryGraph(const proto::QueryGraphRequest& request) override;
  absl::StatusOr<proto::AllGatherResponse> AllGather(
      const proto::AllGatherRequest& request) override;
  absl::StatusOr<proto::HoldResponse> Hold(const proto::HoldRequest& request) override;
  absl::StatusOr<proto::SaveResponse> Save(const proto::SaveRequest& request) override;
  absl::StatusOr<proto::LoadResponse> Load(const proto::LoadRequest& request) override;
  absl::Status Commit(const proto::CommitRequest& request) override;

  // Push in two halves, for a payload that has yet to arrive. The first waits out a checkpoint.
  absl::StatusOr<IncomingPush> AdmitPush(const proto::PushHeader& header);
  absl::Status ApplyPush(const IncomingPush& push);

  // As RequestStop, but of the pserver's own accord.
  void AskTrainersToStop();

  // As Membership::AwaitEnd, and then wakes every call that is waiting.
  absl::Status AwaitEnd();

  Membership& membership() { return membership_; }
  TableList tables();

 private:
  struct Loaded {
    TableList tables;
    std::vector<int64_t> trainer_steps;
  };

  const Cluster cluster_;
  const ShardPlace place_;
  ThreadPool pool_;
  Membership membership_;
  Rendezvous rendezvous_;
  PushLedger ledger_;
  JointStep joint_step_;
  GraphShard graph_;
  std::atomic<bool> stop_requested_ = false;

  Mutex tables_mutex_;
  TableList tables_ ABSL_GUARDED_BY(tables_mutex_);

  // Held throughout each call that saves or restores.
  Mutex checkpoint_mutex_ ABSL_ACQUIRED_BEFORE(tables_mutex_);
  std::optional<uint64_t> saved_token_ ABSL_GUARDED_BY(checkpoint_mutex_);
  absl::StatusOr<proto::SaveResponse> saved_ ABSL_GUARDED_BY(checkpoint_mutex_);
  std::optional<Loaded> loaded_ ABSL_GUARDED_BY(checkpoint_mutex_);
};

}  // namespace shardline
