// ICDAR 2015's measure of text localisation.
#pragma once

#include <span>

#include "data/icdar.h"

namespace shardline::psenet {

struct Matches {
  // Counts one image. Boxes are matched one to one, in their order, at an IoU above 0.5.
  void Add(std::span<const TextBox> truth, std::span<const TextBox> found);

  double Precision() const { return detections > 0 ? matched / detections : 0; }
  double Recall() const { return words > 0 ? matched / words : 0; }
  double Hmean() const { return matched > 0 ? 2 * matched / (words + detections) : 0; }

  double matched = 0;
  // Without the ignored boxes, and the detections that lie mostly within one.
  double words = 0;
  double detections = 0;
};

}  // namespace shardline::psenet
