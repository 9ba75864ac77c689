#pragma once

#include <vector>

#include "worker/sync/packed.h"

namespace shardline {

// Sums the trainers' dense gradients, bucket by bucket in the collectives' buffer. The last
// parameters come first, as a backward pass reaches them first, and statistics come last.
//
// A bucket's sum may start during the backward pass. Nobody knows then whether the program will run
// another pass, change the gradients, or give the step another weight, so this bets that the step
// will go as the last did. Checksums show whether it has. If not, all trainers sum again.
class GradientBuckets {
 public:
  // The order and the room that the gradients take, without a buffer.
  static Packed Arrange(const WeightLayout& layout);

  // A bucket ends with the first weight that brings it to `options.bucket_mb`.
  GradientBuckets(ModelView& view, Collectives& collectives, const DistributeOptions& options);

  // A backward pass has added to the gradient of a weight.
  void NoteGradient(size_t index);
  // Runs `tasks` in one launch, and starts the remaining sums. The first tasks are this trainer's
  // terms, by dense weight and with no destination yet. A gradient's has the factor `scale`.
  Summaries Fill(std::vector<CopyTask> tasks, float scale);
  // Whether those terms are what went into the buckets. Call it once, after a Device::Wait.
  bool Confirm(const Summaries& terms);
  // Completes the sums. With `again`, which all trainers must give alike, it first discards them.
  absl::Status Finish(bool again);

  // Layers that sum on the device must do so at the same place among the buckets on all trainers.
  // Sums then start only by this, for the buckets that all have filled.
  void Start(size_t buckets);
  size_t filled() const { return filled_; }
  const Packed& sums() const { return sums_; }

 private:
  std::span<const size_t> MembersOf(size_t bucket) const;
  size_t count() const { return starts_.size() - 1; }

  ModelView& view_;
  Collectives& collectives_;
  const bool starts_at_once_;
  Packed sums_;
  // Of each bucket among the members of `sums_`, and then their count.
  std::vector<size_t> starts_ = {0};

  // Of this step.
  size_t filled_ = 0;
  size_t started_ = 0;
  std::vector<int> arrivals_;
  std::vector<Summaries> early_;
  std::vector<CopyTask> terms_;
  // The bet.
  std::vector<int> expected_;
  float scale_ = 1;
  // Steps without a bet. Each bet in a row that any trainer loses doubles them.
  int pause_ = 0;
  int next_pause_ = 1;
};

}  // namespace shardline
