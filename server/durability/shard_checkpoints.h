#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "cluster/cluster.h"
#include "rpc/shard.h"
#include "server/coordination/push_ledger.h"
#include "server/durability/shard_tables.h"
#include "server/durability/table_loader.h"

namespace shardline {

// A shard's part in saving and restoring; proto/pserver.proto explains the calls. It keeps the
// journal pointing at the last checkpoint. Thread-safe.
class ShardCheckpoints final : public CheckpointService {
 public:
  using Cut = proto::Note::Cut;

  // The references must outlive it.
  ShardCheckpoints(const Cluster& cluster, ShardPlace place, ShardTables& tables,
                   PushLedger& ledger, Journal& journal);

  absl::StatusOr<proto::HoldResponse> Hold(const proto::HoldRequest& request) override;
  absl::Status Save(const proto::SaveRequest& request) override;
  absl::StatusOr<proto::SaveResponse> AwaitSave(const proto::AwaitSaveRequest& request) override;
  absl::Status ConfirmSave(const proto::ConfirmSaveRequest& request) override;

  absl::StatusOr<proto::LoadResponse> Load(const proto::LoadRequest& request) override;
  absl::Status Commit(const proto::CommitRequest& request) override;

  // After a restart: fills the tables as they were at `base`, if there is one, and stays ready to
  // hear that `saving` is complete.
  absl::Status Restore(const std::optional<Cut>& base, const std::optional<Cut>& saving);

  // Call after a push. Once the push log is larger than twice the tables, it starts to write those
  // into the journal, as a base that makes the log so far needless.
  void CompactIfDue();
  // Waits for that, and starts no more.
  void StopCompacting();

 private:
  struct Loaded : LoadedTables {
    // Lacks its segment.
    Cut cut;
  };

  absl::Status StartSaving(const proto::SaveRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Loaded> Read(const proto::LoadRequest& request);
  absl::Status SetBase(const Cut& cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Compact(const std::filesystem::path& journal);
  // These write the tables as they are into the journal, and make that its base.
  absl::StatusOr<ShardTables::Saving> BeginOwnBase(const std::filesystem::path& journal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status EndOwnBase(const std::filesystem::path& journal, const ShardTables::Saving& saving,
                          uint64_t token) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Cluster& cluster_;
  const ShardPlace place_;
  ShardTables& tables_;
  PushLedger& ledger_;
  Journal& journal_;

  Mutex mutex_;
  Cut base_ ABSL_GUARDED_BY(mutex_);
  // Whether the tables know what has changed since then.
  bool base_is_parent_ ABSL_GUARDED_BY(mutex_) = false;

  // Tokens: of all holds so far, of the one in force, and of the last Save.
  std::set<uint64_t> holds_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> held_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> saved_ ABSL_GUARDED_BY(mutex_);
  // What that Save returned, and what it began.
  absl::Status started_ ABSL_GUARDED_BY(mutex_);
  ShardTables::Saving writing_ ABSL_GUARDED_BY(mutex_);
  std::optional<Cut> unconfirmed_ ABSL_GUARDED_BY(mutex_);

  std::optional<Loaded> loaded_ ABSL_GUARDED_BY(mutex_);
  ShardTables::Saving compacting_ ABSL_GUARDED_BY(mutex_);

  Mutex compaction_mutex_;
  bool may_compact_ ABSL_GUARDED_BY(compaction_mutex_) = true;
  // Last, as its destructor waits for Compact.
  std::future<void> compaction_ ABSL_GUARDED_BY(compaction_mutex_);
};

}  // namespace shardline
