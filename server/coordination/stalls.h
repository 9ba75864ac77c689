#pragma once

#include <vector>

#include "common/mutex.h"
#include "proto/pserver.pb.h"

namespace shardline {

// Trainers that sum gradients among themselves take their steps without the coordinator. From the
// counts in their calls, this works out who is waiting for whom all the same. Thread-safe.
class Stalls {
 public:
  explicit Stalls(int trainers) : trainers_(trainers) {}

  void Hear(const proto::Caller& caller);
  // Notes that the caller is waiting, and returns for whom.
  std::vector<int> Report(const proto::Caller& caller);
  void DescribeWaits(proto::ShardStatus& status);

 private:
  struct Trainer {
    int64_t gathers = 0;
    // The gather that it last reported a wait in, and when that report lapses.
    int64_t stalled_in = 0;
    Deadline until;
  };

  std::vector<int> Behind(int64_t gathers) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::vector<Trainer> trainers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
