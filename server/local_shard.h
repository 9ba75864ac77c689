#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "common/buffer_pool.h"
#include "server/coordination/coordinator.h"
#include "server/coordination/joint_step.h"
#include "server/coordination/push_ledger.h"
#include "server/durability/shard_checkpoints.h"
#include "server/durability/shard_tables.h"
#include "server/graph_shard.h"
#include "server/table/incoming_push.h"
#include "server/table/pull_answer.h"

namespace shardline {

// A push on its way through a shard.
struct PendingPush {
  IncomingPush rows;
  PushLedger::Entry entry;
  // It is part of the joint step.
  bool joined = false;
};

struct ShardSettings {
  MemoryLimit limit;
  // For the pushes of a joint step that wait for those of lower ranks.
  int64_t joint_step_bytes = 256 << 20;
  bool replicated = false;
};

// A shard whose rows are in this process: all that a pserver does, without the network.
class LocalShard final : public Shard,
                         public Coordinator,
                         public TableService,
                         public GraphService {
 public:
  // The shard that `cluster`'s pserver serves, or the only one if it has no pservers. Large
  // updates are spread over `threads`.
  LocalShard(const Cluster& cluster, int threads, const ShardSettings& settings = {});

  Coordination& coordination() override { return *this; }
  TableService& rows() override { return *this; }
  GraphService& graph() override { return *this; }
  CheckpointService& checkpoints() override { return checkpoints_; }

  absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) override;
  absl::Status Leave(const proto::LeaveRequest& request) override;
  absl::Status Admit(const proto::Caller& caller) override;
  void AskTrainersToStop() override;
  int64_t stop_step() const override { return stop_step_; }
  absl::StatusOr<proto::ShardStatus> Report() override;
  absl::StatusOr<proto::OpenTableResponse> OpenTable(
      const proto::OpenTableRequest& request) override;
  absl::StatusOr<proto::ScanResponse> Scan(const proto::ScanRequest& request) override;
  absl::Status Pull(proto::PullRequest request, size_t bytes, Sink sink) override;
  Buffer Lend(size_t bytes) override { return payloads_.Lend(bytes); }
  absl::Status Push(const proto::PushHeader& header, const Buffer& payload) override;
  absl::StatusOr<proto::AwaitOthersResponse> AwaitOthers(
      const proto::AwaitOthersRequest& request) override;
  absl::StatusOr<proto::GraphSummary> OpenGraph(const proto::OpenGraphRequest& request) override;
  absl::StatusOr<proto::GraphAnswer> QueryGraph(const proto::QueryGraphRequest& request) override;

  // Pull and Push in parts, for a caller that sends and receives in between. None waits for another
  // trainer or for a checkpoint.
  absl::StatusOr<PullAnswer> BeginPull(const proto::PullRequest& request);
  absl::StatusOr<PendingPush> BeginPush(const proto::PushHeader& header);
  Poll AdmitPush(const PendingPush& push, const Waiter& waiter);
  absl::Status ReceivePush(PendingPush& push, std::string_view bytes);
  absl::Status AdoptPush(PendingPush& push, const Buffer& payload);
  // Once it has been called, it must be until it answers.
  Poll ApplyPush(PendingPush& push, const Waiter& waiter);
  Poll PollAwaitOthers(const proto::AwaitOthersRequest& request,
                       proto::AwaitOthersResponse& response, const Waiter& waiter);
  // Fails the job if a trainer has had an answer that this shard's history does not lead to.
  absl::Status CheckEra(uint64_t era);
  void CountSharedCall() { ++shared_calls_; }

  // Takes the place of the process that wrote the journal in `folder`, and writes on in it. No call
  // but Report may be made meanwhile.
  absl::Status Restore(const std::filesystem::path& folder, bool log_pushes);

  // Writes a new journal into `folder`, which must be empty.
  absl::Status BeginJournal(const std::filesystem::path& folder, bool log_pushes);

  // Takes the place of the process that had `share`, which may be empty, and adds to that what a
  // new shard begins with. No call but Report may be made meanwhile.
  absl::Status TakeOver(Share& share);

  // Lets a trainer be replaced by one with another command line.
  void AcceptAnyCommand() { any_command_ = true; }

  Journal& journal() { return journal_; }
  Outbox& outbox() { return journal_.outbox(); }
  ShardTables& shard_tables() { return tables_; }
  TableList tables() { return tables_.list(); }

 private:
  absl::Status Record(const proto::Note& note) override { return journal_.WriteLazily(note); }
  void RecordSaves(const proto::Note::Saves& saves) override;
  void SetPresent(int rank, bool present) override;
  void Abort(const absl::Status& cause) override;
  void DescribeTrainers(proto::ShardStatus& status) override;

  // As PushLedger's, with a warning.
  void SkipTo(int rank, int64_t step, bool next_follows);
  absl::Status Apply(const IncomingPush& push);
  // Returns `verdict`, and tells the ledger if it refuses a step.
  absl::Status NoteRefusal(const IncomingPush& push, absl::Status verdict);
  absl::Status NoteMember(const proto::Caller& caller, bool left)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(members_mutex_);
  // Fails unless the caller belongs to this run of the job, going by what has joined before.
  absl::Status CheckSameRun(const proto::JoinRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(members_mutex_);
  // The checks that need only the header.
  absl::StatusOr<IncomingPush> CheckPush(const proto::PushHeader& header);

  // The parts of Restore. The last returns how many pushes it applied.
  absl::Status RestoreNotes(std::vector<proto::Note> notes);
  absl::Status RestoreNote(const proto::Note& note);
  absl::StatusOr<int64_t> Replay(const std::filesystem::path& folder, const proto::Note::Cut& base);

  const ShardPlace place_;
  BufferPool payloads_;
  Journal journal_;
  PushLedger ledger_;
  JointStep joint_step_;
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
  std::atomic<bool> any_command_ = false;
  std::atomic<int64_t> stop_step_ = 0;
  std::atomic<bool> restored_ = false;
  std::atomic<int64_t> pulls_ = 0;
  std::atomic<int64_t> pulled_rows_ = 0;
  std::atomic<int64_t> updates_ = 0;
  std::atomic<int64_t> updated_rows_ = 0;
  std::atomic<int64_t> shared_calls_ = 0;
};

}  // namespace shardline
