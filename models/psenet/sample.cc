#include "models/psenet/sample.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/random.h"
#include "models/psenet/polygon.h"
#include "opencv2/imgproc.hpp"

namespace shardline::psenet {
namespace {

// ImageNet's.
constexpr std::array<float, 3> kMean = {0.485f, 0.456f, 0.406f};
constexpr std::array<float, 3> kDeviation = {0.229f, 0.224f, 0.225f};
constexpr double kLongestSide = 1280;
// How much larger than the crop a small image is made.
constexpr int kSlack = 10;
// So that a strip of an image, enlarged until the crop fits, does not fill the memory.
constexpr double kLongestCanvas = 16384;
constexpr double kMaxDegrees = 10;
// Maps have 8 bits, which keep the fractions that turning gives their edges.
constexpr int kOn = 255;

struct Colours {
  float brightness = 1;
  float saturation = 1;
};

// An image is scaled, and the sample is then cut from that canvas.
struct Placement {
  cv::Mat Cut(const cv::Mat& map, cv::Size size) const {
    cv::Mat result;
    cv::warpAffine(map, result, transform, size);
    return result;
  }

  cv::Mat canvas;
  double scale = 1;
  cv::Matx23d transform = cv::Matx23d::eye();
};

void AppendPixels(const cv::Mat& image, const Colours& colours, std::vector<float>& pixels) {
  for (const cv::Vec3b& pixel : cv::Mat_<cv::Vec3b>(image)) {
    std::array<float, 3> rgb;
    for (int c = 0; c < 3; ++c) rgb[c] = std::min(1.0f, pixel[c] * colours.brightness / 255);
    const float grey = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
    for (int c = 0; c < 3; ++c) {
      const float value = rgb[c] + (colours.saturation - 1) * (rgb[c] - grey);
      pixels.push_back((std::clamp(value, 0.0f, 1.0f) - kMean[c]) / kDeviation[c]);
    }
  }
}

void AppendMap(const cv::Mat& map, std::vector<float>& values) {
  for (uint8_t value : cv::Mat_<uint8_t>(map)) values.push_back(value / float{kOn});
}

Placement PlaceWhole(const cv::Mat& image, int side) {
  const int longer = std::max(image.rows, image.cols);
  cv::Mat square;
  cv::copyMakeBorder(image, square, 0, longer - image.rows, 0, longer - image.cols,
                     cv::BORDER_CONSTANT | cv::BORDER_ISOLATED);
  Placement placement{.scale = static_cast<double>(side) / longer};
  cv::resize(square, placement.canvas, {side, side});
  return placement;
}

// All but the crop, which depends on where the text ends up.
Placement PlaceAtRandom(const cv::Mat& image, const Sampling& sampling, Random& random) {
  const auto [shorter, longer] = std::minmax({image.rows, image.cols});
  double scale =
      std::min(1.0, kLongestSide / longer) * sampling.scales[random.Below(sampling.scales.size())];
  if (shorter * scale <= sampling.side)
    scale = static_cast<double>(sampling.side + kSlack) / shorter;
  Placement placement{.scale = std::min(scale, kLongestCanvas / longer)};
  const auto scaled = [&](int length) { return std::max(1, cvRound(length * placement.scale)); };
  const cv::Size size(scaled(image.cols), scaled(image.rows));
  cv::resize(image, placement.canvas, size);

  const cv::Matx33d mirror(-1, 0, size.width - 1, 0, 1, 0, 0, 0, 1);
  const bool mirrored = random.Below(2) == 0;
  placement.transform =
      cv::getRotationMatrix2D_(cv::Point2f(size) / 2, kMaxDegrees * random.Signed(), 1) *
      (mirrored ? mirror : cv::Matx33d::eye());
  return placement;
}

void ChooseCrop(const cv::Mat& text, int side, Random& random, Placement& placement) {
  const cv::Size size = text.size();
  const cv::Rect bounds =
      random.Below(8) < 5 ? cv::boundingRect(placement.Cut(text, size)) : cv::Rect();
  const auto offset = [&](int first, int length, int extent) {
    const int low = bounds.empty() ? 0 : std::max(first - side, 0);
    const int high = std::max(bounds.empty() ? extent - side : first + length - 1 - side, 0);
    return low + static_cast<int>(random.Below(high - low + 1));
  };
  placement.transform(0, 2) -= offset(bounds.x, bounds.width, size.width);
  placement.transform(1, 2) -= offset(bounds.y, bounds.height, size.height);
}

void Fill(cv::Mat& map, Polygon polygon, int value) {
  std::vector<cv::Point> points;
  for (const auto& [x, y] : polygon) points.emplace_back(cvRound(x), cvRound(y));
  cv::fillPoly(map, points, value);
}

}  // namespace

void Sampling::Append(const cv::Mat& image, std::span<const TextBox> boxes, uint64_t key,
                      Samples& samples) const {
  Random random(key);
  Placement placement = augment ? PlaceAtRandom(image, *this, random) : PlaceWhole(image, side);
  std::vector<TextBox> scaled(boxes.begin(), boxes.end());
  for (TextBox& box : scaled) {
    for (Point& corner : box.corners) {
      for (double& value : corner) value = std::trunc(value * placement.scale);
    }
  }

  const cv::Size size(side, side);
  cv::Mat map = cv::Mat::zeros(placement.canvas.size(), CV_8U);
  for (const TextBox& box : scaled) Fill(map, box.corners, kOn);
  if (augment) ChooseCrop(map, side, random, placement);
  AppendMap(placement.Cut(map, size) > 0, samples.targets);
  for (int i = 1; i < kernels; ++i) {
    map = 0;
    const double ratio = 1 - (1 - min_scale) * i / (kernels - 1);
    for (const TextBox& box : scaled) Fill(map, Shrink(box.corners, ratio), kOn);
    AppendMap(placement.Cut(map, size), samples.targets);
  }
  map = kOn;
  for (const TextBox& box : scaled) {
    if (box.ignored) Fill(map, box.corners, 0);
  }
  AppendMap(placement.Cut(map, size), samples.mask);

  Colours colours;
  if (augment) colours = {1 + random.Signed() * 32 / 255, 1 + random.Signed() / 2};
  AppendPixels(placement.Cut(placement.canvas, size), colours, samples.pixels);
}

std::vector<float> WholeImageInput(const cv::Mat& image, int side) {
  std::vector<float> pixels;
  pixels.reserve(size_t{3} * side * side);
  AppendPixels(PlaceWhole(image, side).canvas, {}, pixels);
  return pixels;
}

}  // namespace shardline::psenet
