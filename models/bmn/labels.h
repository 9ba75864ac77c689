#pragma once

#include <span>
#include <vector>

#include "data/activitynet.h"

namespace shardline::bmn {

// 0 if either is empty or reversed.
double Iou(const Segment& a, const Segment& b);

// What the network should say of some videos, one after another.
struct Labels {
  // Segments that are empty or reversed do not count.
  void Append(const Video& video, int steps, int durations);

  // [videos, steps]: how much of each step lies within 1.5 steps of a segment's start, or end.
  std::vector<float> starts;
  std::vector<float> ends;
  // [videos, durations, steps]: each proposal's best IoU with a segment, or 0 if it is not valid.
  std::vector<float> overlaps;
};

}  // namespace shardline::bmn
