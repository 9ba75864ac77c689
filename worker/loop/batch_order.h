#pragma once

#include <cstdint>
#include <vector>

namespace shardline {

// Which samples a trainer uses at each step. Every epoch is a fresh shuffle that all trainers work
// out alike, so each sample is used once, and the step is all that a checkpoint has to keep. A step
// takes the next batch for the whole job and cuts it among the trainers by their batch sizes, so
// one process with the sum of those sizes would see the same steps. All trainers take the same
// number of steps; an epoch's last batch may be short, and a trainer's share of it empty.
//
// The shuffle is computed sample by sample, so it takes no memory and no time to resume.
class BatchOrder {
 public:
  struct Policy {
    bool shuffle;
    // Whether a short last batch is left out, if there is a whole one.
    bool drop_last;
  };

  // A part of every joint batch that has been trained on already, in the steps before `end_step`.
  // Trainers that were ahead leave such parts when a run is resumed on another number of them.
  struct Done {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t end_step = 0;
  };

  // `batch_sizes` are by rank.
  BatchOrder(int64_t samples, const std::vector<int64_t>& batch_sizes, int rank, uint64_t seed,
             Policy policy = {.shuffle = true, .drop_last = false}, std::vector<Done> done = {});

  int64_t steps_per_epoch() const;

  // `step` counts from 0 across epochs. Needs at least one sample.
  std::vector<int64_t> SamplesAt(int64_t step) const;

 private:
  const int64_t samples_;
  const uint64_t seed_;
  const Policy policy_;
  const std::vector<Done> done_;
  const int64_t joint_size_;
  // This trainer's part of a whole joint batch.
  const int64_t begin_;
  const int64_t end_;
};

}  // namespace shardline
