#include "models/psenet/decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <utility>

#include "opencv2/imgproc.hpp"

namespace shardline::psenet {
namespace {

constexpr int kMinKernelPixels = 5;
constexpr float kLogitThreshold = 1;
constexpr double kSideOfMinArea = 1920;

// Grows the regions through `map` from the pixels of `queue`. Returns those that a larger map may
// let grow further.
std::vector<cv::Point> Grow(const cv::Mat1b& map, std::vector<cv::Point> queue, cv::Mat1i& labels) {
  const std::array<cv::Point, 4> steps = {{{0, -1}, {0, 1}, {-1, 0}, {1, 0}}};
  const cv::Rect inside({}, map.size());
  std::vector<cv::Point> border;
  for (size_t head = 0; head < queue.size(); ++head) {
    const cv::Point pixel = queue[head];
    bool blocked = false;
    for (const cv::Point& step : steps) {
      const cv::Point next = pixel + step;
      if (!inside.contains(next) || labels(next) != 0) continue;
      if (map(next) == 0) {
        blocked = true;
        continue;
      }
      labels(next) = labels(pixel);
      queue.push_back(next);
    }
    if (blocked) border.push_back(pixel);
  }
  return border;
}

TextBox BoxAround(const std::vector<cv::Point>& pixels, double scale) {
  // OpenCV gives them clockwise on the screen.
  std::array<cv::Point2f, 4> corners;
  cv::minAreaRect(pixels).points(corners.data());
  std::ranges::rotate(corners, std::ranges::min_element(corners, {}, [](cv::Point2f corner) {
                        return corner.x + corner.y;
                      }));
  // An upright box has corners like 11.999999, which stand for 12.
  const auto whole = [scale](double value) {
    return std::trunc(std::round(value * 256) / 256 * scale);
  };
  TextBox box;
  for (size_t i = 0; i < corners.size(); ++i)
    box.corners[i] = {whole(corners[i].x), whole(corners[i].y)};
  return box;
}

}  // namespace

cv::Mat1i ExpandKernels(std::span<const cv::Mat1b> maps) {
  cv::Mat1i labels;
  cv::Mat1i statistics;
  cv::Mat centroids;
  cv::connectedComponentsWithStats(maps.back(), labels, statistics, centroids, 4, CV_32S,
                                   cv::CCL_SAUF);
  std::vector<cv::Point> queue;
  for (int y = 0; y < labels.rows; ++y) {
    for (int x = 0; x < labels.cols; ++x) {
      int& label = labels(y, x);
      if (statistics(label, cv::CC_STAT_AREA) < kMinKernelPixels) label = 0;
      if (label != 0) queue.emplace_back(x, y);
    }
  }
  for (const cv::Mat1b& map : maps | std::views::reverse | std::views::drop(1)) {
    queue = Grow(map, std::move(queue), labels);
  }
  return labels;
}

std::vector<TextBox> Decoding::Boxes(std::span<const float> logits, int longer_side) const {
  const cv::Mat1f stacked(static_cast<int>(logits.size() / side), side,
                          const_cast<float*>(logits.data()));
  const cv::Mat1f text = stacked.rowRange(0, side);
  const cv::Mat is_text = text > kLogitThreshold;
  std::vector<cv::Mat1b> maps;
  for (int row = 0; row < stacked.rows; row += side) {
    maps.emplace_back(is_text & (stacked.rowRange(row, row + side) > kLogitThreshold));
  }
  const cv::Mat1i labels = ExpandKernels(maps);

  struct Region {
    std::vector<cv::Point> pixels;
    double score = 0;
  };
  std::vector<Region> regions;
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const size_t label = labels(y, x);
      if (label == 0) continue;
      if (regions.size() < label) regions.resize(label);
      regions[label - 1].pixels.emplace_back(x, y);
      regions[label - 1].score += 1 / (1 + std::exp(-text(y, x)));
    }
  }
  std::vector<TextBox> boxes;
  const double least_pixels = std::max(1.0, min_area * std::pow(side / kSideOfMinArea, 2));
  for (const auto& [pixels, score] : regions) {
    if (pixels.size() < least_pixels || score < min_score * pixels.size()) continue;
    boxes.push_back(BoxAround(pixels, static_cast<double>(longer_side) / side));
  }
  return boxes;
}

}  // namespace shardline::psenet
