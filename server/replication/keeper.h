#pragma once

#include <atomic>
#include <thread>

#include "server/coordination/membership.h"
#include "server/replication/mirror.h"
#include "server/replication/neighbour.h"

namespace shardline {

// Keeps the copy of the previous pserver's share, and decides which process that pserver is.
// Thread-safe.
class Keeper {
 public:
  // A failure goes to `membership`. The references must outlive it.
  Keeper(const Identity& own, Membership& membership, int threads);
  ~Keeper() { Stop(); }

  // Begins to follow the previous pserver, as the process at `own`.
  void Start(const proto::Location& own);
  void Stop();

  // Answers that call. `members` has this pserver's own notes on the trainers.
  absl::Status Claim(const Greeting& greeting, const proto::Location& own,
                     absl::FunctionRef<Notes()> members, ServingStream& stream);

  proto::Location previous() { return previous_.location(); }
  void Describe(proto::ShardStatus::Copies& copies);

 private:
  absl::Status FollowOnce(const proto::Location& own);
  void NoteSize() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration lease_;
  Membership& membership_;
  Neighbour previous_;
  Mutex mutex_;
  Mirror mirror_ ABSL_GUARDED_BY(mutex_);
  // Until then, the process that was last confirmed to may still answer trainers.
  Deadline promised_until_ ABSL_GUARDED_BY(mutex_);
  // That moment, as of the last claim.
  Deadline claimed_lease_ends_ ABSL_GUARDED_BY(mutex_);
  // The incarnation of the last process to claim, and how many have.
  uint64_t claimant_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t claims_ ABSL_GUARDED_BY(mutex_) = 0;
  // Of the copy, or -1.
  std::atomic<int64_t> bytes_ = -1;
  std::thread thread_;
};

// The error of a process whose place another has taken. Its trainers take it for a broken
// connection.
absl::Status Replaced();

}  // namespace shardline
