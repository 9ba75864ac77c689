#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "worker/loop/batch_order.h"

namespace shardline {

// How a run's trainers divide the job's batch, counted in samples of one pass. A run keeps the size
// of that batch when the number of its trainers changes, so its steps, its epochs and its schedule
// stay as they were.
struct BatchShares {
  static BatchShares New(const std::vector<int64_t>& batch_sizes) {
    return {batch_sizes, batch_sizes};
  }
  // Fails unless trainers with these `batch_sizes` can go on from `checkpoint`.
  static absl::StatusOr<BatchShares> Resume(const Checkpoint& checkpoint,
                                            const std::vector<int64_t>& batch_sizes);
  // How many trainers saved it, or 0 if that is not known.
  static int TrainersOf(const Checkpoint& checkpoint);

  // Adds what a checkpoint must keep.
  void AddTo(std::map<std::string, std::string>& settings) const;
  BatchOrder Order(int64_t samples, int64_t passes, int rank, uint64_t seed,
                   BatchOrder::Policy policy) const;

  // Both are by rank. A trainer whose share is more than its batch size takes it in several passes.
  std::vector<int64_t> batch_sizes;
  std::vector<int64_t> shares;
  std::vector<BatchOrder::Done> done;
};

}  // namespace shardline
