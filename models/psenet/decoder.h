// From the network's logits to boxes.
#pragma once

#include <span>
#include <vector>

#include "data/icdar.h"
#include "opencv2/core/mat.hpp"

namespace shardline::psenet {

// Progressive scale expansion. Numbers the 4-connected parts of the last map from 1, and grows them
// breadth-first through each map before it; where two meet, the first to arrive wins. Parts of
// under 5 pixels are dropped.
cv::Mat1i ExpandKernels(std::span<const cv::Mat1b> maps);

struct Decoding {
  // `logits` is [maps, side, side], for an image whose longer side was `longer_side`. Corners are
  // whole pixels of that image, clockwise from the top left.
  std::vector<TextBox> Boxes(std::span<const float> logits, int longer_side) const;

  int side = 1920;
  // In pixels at a side of 1920.
  double min_area = 600;
  // Of a region's mean probability of being text.
  double min_score = 0.93;
};

}  // namespace shardline::psenet
