#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/mutex.h"
#include "server/table/incoming_push.h"

namespace shardline {

// Collects one push from every trainer and applies them as one update. Thread-safe.
class JointStep {
 public:
  JointStep(int trainers, absl::Duration timeout);

  // Returns when the update has been applied. A trainer may have only one call in progress.
  // `apply` is given the sum, on the thread of the last to come.
  absl::Status Join(const IncomingPush& push,
                    absl::FunctionRef<absl::Status(const IncomingPush&)> apply);

  // A step that waits for a trainer who has left fails.
  void SetPresent(int rank, bool present);

  void DescribeWaits(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  std::vector<int> Awaited() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  Monitor mutex_;
  // By rank.
  std::vector<std::optional<IncomingPush>> pushes_ ABSL_GUARDED_BY(mutex_);
  std::set<int> absent_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
