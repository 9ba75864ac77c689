#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/mutex.h"
#include "server/coordination/change_signal.h"
#include "server/table/incoming_push.h"

namespace shardline {

// Collects one push from every trainer and applies them as one update. Thread-safe.
class JointStep {
 public:
  // `changes` must outlive it.
  JointStep(int trainers, absl::Duration timeout, ChangeSignal& changes);

  // The last trainer to come gives the sum to `apply`. A trainer may add another push only when the
  // one before has its Outcome.
  void Add(const IncomingPush& push, absl::FunctionRef<absl::Status(const IncomingPush&)> apply);
  // Answers when the update has been applied.
  Poll Outcome(const IncomingPush& push, Deadline deadline);

  // A step that waits for a trainer who has left fails.
  void SetPresent(int rank, bool present);

  void DescribeWaits(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  std::vector<int> Awaited() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  ChangeSignal& changes_;
  Mutex mutex_;
  // By rank.
  std::vector<std::optional<IncomingPush>> pushes_ ABSL_GUARDED_BY(mutex_);
  std::set<int> absent_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
