// ActivityNet's measure of proposals: the average recall (AR) over IoU thresholds from 0.5 to 0.95,
// against the average number (AN) of proposals that a video keeps.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/activitynet.h"

namespace shardline::bmn {

// How many proposals a video keeps depends on how many all the others have. So this counts hits by
// their rank, apart for each number of proposals, and such counts can be added up.
class Recall {
 public:
  // Counts one video. Even with no `truth`, its proposals count towards the average number.
  void Add(std::span<const Segment> truth, std::vector<Proposal> proposals);

  // In percent: "auc", and "ar@N" for N = 1, 5, 10 and 100. Nothing if no video had any truth.
  std::map<std::string, double> Score() const;

  // A list that can be added to others, element by element. Its length is the square of the most
  // proposals that a video had.
  std::vector<double> ToTally() const;
  static Recall FromTally(std::span<const double> tally);

 private:
  struct Group {
    double videos = 0;
    // For each rank, the pairs of a segment and a threshold that it is the first to reach.
    std::vector<double> hits;
  };

  double segments_ = 0;
  double proposals_ = 0;
  // The videos with truth, by their number of proposals.
  std::map<int64_t, Group> groups_;
};

}  // namespace shardline::bmn
