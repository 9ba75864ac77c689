#pragma once

#include <cstdint>
#include <vector>

namespace shardline {

// Which samples a trainer uses at each step. Every epoch is a fresh shuffle that all trainers work
// out alike and deal out in turn, so each sample is used once, and the step is all that a
// checkpoint has to keep. A trainer's last batch of an epoch may be short, or it may have none.
class BatchOrder {
 public:
  BatchOrder(int64_t samples, int64_t batch_size, int rank, int trainers, uint64_t seed);

  int64_t steps_per_epoch() const { return (share_ + batch_size_ - 1) / batch_size_; }

  // `step` counts from 0 across epochs. Both need steps_per_epoch() > 0.
  int64_t SizeAt(int64_t step) const;
  std::vector<int64_t> SamplesAt(int64_t step);

 private:
  const int64_t batch_size_;
  const int rank_;
  const int trainers_;
  const uint64_t seed_;
  // This trainer's samples in an epoch.
  const int64_t share_;
  int64_t epoch_ = -1;
  std::vector<int64_t> shuffled_;
};

}  // namespace shardline
