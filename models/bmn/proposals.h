// From the network's outputs to proposals.
#pragma once

#include <span>
#include <vector>

#include "data/activitynet.h"

namespace shardline::bmn {

// Joins each likely start to each likely end. `starts` and `ends` have a probability for each step,
// and `confidence` is [durations, steps]. Times are fractions of the video.
std::vector<Proposal> Candidates(std::span<const float> starts, std::span<const float> ends,
                                 std::span<const float> confidence);

struct SoftNms {
  // The best 100 of `candidates`, best first, in seconds. Each that is taken lowers the scores of
  // those that overlap it.
  std::vector<Proposal> Select(std::vector<Proposal> candidates, double duration) const;

  // Scores are multiplied by exp(-IoU² / alpha).
  double alpha = 0.4;
  // The IoU above which they are: from `t1` for a proposal of no length to `t2` for the whole
  // video.
  double t1 = 0.55;
  double t2 = 0.9;
};

}  // namespace shardline::bmn
