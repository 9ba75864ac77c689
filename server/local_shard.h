#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "cluster/cluster.h"
#include "rpc/shard.h"
#include "server/coordination/joint_step.h"
#include "server/coordination/membership.h"
#include "server/coordination/push_ledger.h"
#include "server/coordination/rendezvous.h"
#include "server/coordination/save_barrier.h"
#include "server/durability/shard_checkpoints.h"
#include "server/durability/shard_tables.h"
#include "server/graph_shard.h"
#include "server/table/incoming_push.h"

namespace shardline {

// A shard whose rows are in this process: all that a pserver does, without the network.
class LocalShard final : public Shard {
 public:
  // The shard that `cluster`'s pserver serves, or the only one if it has no pservers. Large
  // updates are spread over `threads`.
  LocalShard(Cluster cluster, int threads, MemoryLimit limit = {});

  absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) override;
  absl::Status Leave(const proto::LeaveRequest& request) override;
  absl::StatusOr<bool> StopRequested(const proto::Caller& caller) override;
  absl::Status RequestStop(const proto::Caller& caller) override;
  int64_t stop_step() const override { return stop_step_; }
  absl::StatusOr<proto::ShardStatus> Report() override;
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
  absl::StatusOr<proto::BeginSaveResponse> BeginSave(
      const proto::BeginSaveRequest& request) override;
  absl::Status EndSave(const proto::EndSaveRequest& request) override;
  absl::StatusOr<proto::HoldResponse> Hold(const proto::HoldRequest& request) override;
  absl::Status Save(const proto::SaveRequest& request) override;
  absl::StatusOr<proto::SaveResponse> AwaitSave(const proto::AwaitSaveRequest& request) override;
  absl::Status ConfirmSave(const proto::ConfirmSaveRequest& request) override;
  absl::StatusOr<proto::LoadResponse> Load(const proto::LoadRequest& request) override;
  absl::Status Commit(const proto::CommitRequest& request) override;

  // Push in parts, for a payload that has yet to arrive. The first waits out a checkpoint.
  absl::StatusOr<IncomingPush> AdmitPush(const proto::PushHeader& header);
  absl::Status ReceivePush(IncomingPush& push, std::string_view bytes);
  absl::Status ApplyPush(const IncomingPush& push);

  // Takes the place of the process that wrote the journal in `folder`, and writes on in it. No call
  // but Report may be made meanwhile.
  absl::Status Restore(const std::filesystem::path& folder, bool log_pushes);

  // Writes a new journal into `folder`, which must be empty.
  absl::Status BeginJournal(const std::filesystem::path& folder, bool log_pushes);

  // Lets a trainer be replaced by one with another command line.
  void AcceptAnyCommand() { any_command_ = true; }

  // As RequestStop, but of the pserver's own accord.
  void AskTrainersToStop();

  // As Membership::AwaitEnd, and then wakes every call that is waiting.
  absl::Status AwaitEnd();

  Membership& membership() { return membership_; }
  // Whether a trainer has left because it was asked to stop.
  bool left_unfinished() const { return left_unfinished_; }
  Journal& journal() { return journal_; }
  TableList tables() { return tables_.list(); }

 private:
  absl::Status Admit(const proto::Caller& caller);
  // As PushLedger's, with a warning.
  void SkipTo(int rank, int64_t step, bool next_follows);
  absl::Status Apply(const IncomingPush& push);
  // Returns `verdict`, and tells the ledger if it refuses a step.
  absl::Status Judge(const IncomingPush& push, absl::Status verdict);
  void SetPresent(int rank, bool present);
  absl::Status NoteMember(const proto::Caller& caller, bool left)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(members_mutex_);
  // Fails unless the caller belongs to this run of the job, going by what has joined before.
  absl::Status CheckSameRun(const proto::JoinRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(members_mutex_);
  // Adds the trainers, and who waits for whom other than to save.
  void DescribeTrainers(proto::ShardStatus& status);
  // The checks that need only the header.
  absl::StatusOr<IncomingPush> CheckPush(const proto::PushHeader& header);

  // The parts of Restore. The second returns how many pushes it applied.
  absl::Status RestoreNote(const proto::Note& note);
  absl::StatusOr<int64_t> Replay(const std::filesystem::path& folder, const proto::Note::Cut& base);

  const Cluster cluster_;
  const ShardPlace place_;
  const Deadline started_ = Now();
  Journal journal_;
  Membership membership_;
  Rendezvous rendezvous_;
  PushLedger ledger_;
  JointStep joint_step_;
  SaveBarrier save_barrier_;
  GraphShard graph_;
  ShardTables tables_;
  // After the tables, as it may still be writing them.
  ShardCheckpoints checkpoints_;

  // Keeps the journal in step with the membership.
  Mutex members_mutex_;
  // By rank; and as the first trainer found them. See JoinRequest.
  std::vector<uint64_t> commands_ ABSL_GUARDED_BY(members_mutex_);
  std::vector<uint64_t> instances_ ABSL_GUARDED_BY(members_mutex_);
  // Set if the shard has been restored.
  std::filesystem::path old_journal_ ABSL_GUARDED_BY(members_mutex_);
  std::atomic<uint64_t> instance_ = Nonce();
  std::atomic<bool> any_command_ = false;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<int64_t> stop_step_ = 0;
  std::atomic<bool> left_unfinished_ = false;
  std::atomic<bool> restored_ = false;
  std::atomic<int64_t> pulls_ = 0;
  std::atomic<int64_t> pulled_rows_ = 0;
  std::atomic<int64_t> updates_ = 0;
  std::atomic<int64_t> updated_rows_ = 0;
};

}  // namespace shardline
