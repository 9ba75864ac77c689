// From an image and its boxes to what the network sees and should say.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/icdar.h"
#include "opencv2/core/mat.hpp"

namespace shardline::psenet {

// Square training samples, one after another.
struct Samples {
  // [samples, side, side, 3], normalised.
  std::vector<float> pixels;
  // [samples, kernels, side, side]: the text, and then ever smaller kernels.
  std::vector<float> targets;
  // [samples, side, side]: 0 in ignored boxes and outside the image.
  std::vector<float> mask;
};

struct Sampling {
  // Anything random follows from `key`.
  void Append(const cv::Mat& image, std::span<const TextBox> boxes, uint64_t key,
              Samples& samples) const;

  int side = 640;
  int kernels = 7;
  // Of the smallest kernel.
  double min_scale = 0.4;
  // Scale, mirror, turn, crop and recolour. Otherwise show the whole image, as inference does.
  bool augment = true;
  std::vector<double> scales = {0.5, 1, 2, 3};
};

// [side, side, 3]: the whole image, padded to a square at the right and bottom, resized and
// normalised.
std::vector<float> WholeImageInput(const cv::Mat& image, int side);

}  // namespace shardline::psenet
