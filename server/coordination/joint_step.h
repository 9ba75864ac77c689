#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/mutex.h"
#include "server/coordination/waiter.h"
#include "server/table/incoming_push.h"

namespace shardline {

// Collects one push from every trainer and applies them as one update. Thread-safe.
//
// The sum is taken in rank order, so a push must be kept until all lower ranks have come. To bound
// that memory, ranks that are far ahead of the first missing one are not let in yet.
class JointStep {
 public:
  // Beside their running sum, it keeps about `room` bytes of pushes.
  JointStep(int trainers, absl::Duration timeout, int64_t room);

  // Answers when the payload of `push` may be received.
  Poll AwaitTurn(const IncomingPush& push, const Waiter& waiter);
  // The last trainer to come gives the sum to `apply`. A trainer may add another push only when the
  // one before has its Outcome.
  void Add(const IncomingPush& push, absl::FunctionRef<absl::Status(const IncomingPush&)> apply);
  // Answers when the update has been applied. Only the header of `push` counts.
  Poll Outcome(const IncomingPush& push, const Waiter& waiter);

  // A step that waits for a trainer who has left fails.
  void SetPresent(int rank, bool present);

  void DescribeWaits(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  bool HasCome(int rank) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<int> Ranks(bool come) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Has no answer unless the wait for the other trainers is in vain.
  Poll CheckHope(const IncomingPush& push, const Waiter& waiter)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Replaces the terms with their sum.
  void Sum() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  const int64_t room_;
  Mutex mutex_;
  // The first rank that is missing.
  int next_ ABSL_GUARDED_BY(mutex_) = 0;
  // The pushes of the lower ranks, of which the first may be a sum, and the bytes of the others.
  std::vector<IncomingPush> terms_ ABSL_GUARDED_BY(mutex_);
  int64_t unsummed_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those of higher ranks, by rank.
  std::vector<std::optional<IncomingPush>> early_ ABSL_GUARDED_BY(mutex_);
  // The first push of the open step, without its payload.
  std::optional<proto::PushHeader> first_ ABSL_GUARDED_BY(mutex_);
  int64_t applied_step_ ABSL_GUARDED_BY(mutex_) = 0;
  // By the value of `next_` that they wait for.
  Waiters waiters_ ABSL_GUARDED_BY(mutex_);
  std::set<int> absent_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
