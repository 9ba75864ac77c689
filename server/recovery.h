#pragma once

#include <filesystem>
#include <functional>
#include <future>

#include "cluster/cluster.h"
#include "common/descriptor.h"
#include "server/local_shard.h"
#include "server/replication/replication.h"

namespace shardline {

// Carries a pserver's state from one process to the next. With replicas it comes from the next
// pserver. Otherwise this decides whether to take up a journal, and whether to leave one behind.
// Thread-safe.
class Recovery {
 public:
  // The journal goes below `folder`. If that is empty there is none. `replication` may be null.
  Recovery(LocalShard& shard, const Cluster& cluster, const std::filesystem::path& folder,
           bool log_pushes, Replication* replication);

  // Call once the pserver has its port. `set_ready` hears when the shard can take calls, or cannot.
  absl::Status Begin(std::function<void(bool)> set_ready);

  // Returns Unavailable until the shard can take calls.
  absl::Status Admit(bool joining);
  // The shard's report, with this object's part.
  proto::ShardStatus Report();
  // As in HeartbeatResponse.
  void AddNews(proto::HeartbeatResponse& news);

  // Deletes the journal, unless it has pushes that a later start could go on from.
  void End(const absl::Status& outcome);

 private:
  enum class State {
    kStarting,
    // A job with no name has left a journal. A trainer that calls without joining belongs to that
    // job, and one that joins begins another.
    kUndecided,
    kRestoring,
    kReady,
  };

  absl::Status Claim();
  absl::Status StartAfresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartRestoring() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Restore();
  absl::Status RestoreFromJournal();
  absl::Status RestoreFromNeighbour();

  LocalShard& shard_;
  Replication* const replication_;
  const bool named_;
  const bool log_pushes_;
  // How long to wait for the process that this one replaces to let go of the journal.
  const absl::Duration patience_;
  std::filesystem::path folder_;
  // Keeps a second process out of the folder.
  Descriptor lock_;
  std::function<void(bool)> set_ready_;
  Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kStarting;
  // Last, as its destructor waits for Restore.
  std::shared_future<absl::Status> restored_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
