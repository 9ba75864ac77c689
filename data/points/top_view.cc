#include "data/points/top_view.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "data/image.h"

namespace shardline {
namespace {

constexpr int kLongerSide = 1024;
constexpr uint8_t kBackground = 255;

struct Picture {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> colors;
};

Picture Draw(const PointCloud& cloud) {
  const auto [left, bottom, lowest, right, top, highest] = cloud.Bounds();
  // Fewer points get larger dots, so that surfaces still look solid.
  const int dot = std::clamp<int>(kLongerSide / std::sqrt(cloud.size() + 1.0) / 1.5, 1, 8);
  const double extent = std::max(right - left, top - bottom);
  const auto pixels = [&](double distance) {
    return std::isnormal(extent) ? static_cast<int>(distance / extent * (kLongerSide - dot)) : 0;
  };
  Picture picture{pixels(right - left) + dot, pixels(top - bottom) + dot};
  std::vector<double> heights(int64_t{picture.width} * picture.height, -HUGE_VAL);
  picture.colors.assign(3 * heights.size(), kBackground);
  for (int64_t point = 0; point < cloud.size(); ++point) {
    if (!cloud.IsFinite(point)) continue;
    const double* position = &cloud.positions[3 * point];
    const int64_t corner = pixels(top - position[1]) * picture.width + pixels(position[0] - left);
    for (int i = 0; i < dot * dot; ++i) {
      const int64_t pixel = corner + int64_t{i / dot} * picture.width + i % dot;
      if (position[2] <= heights[pixel]) continue;
      heights[pixel] = position[2];
      std::copy_n(&cloud.colors[3 * point], 3, &picture.colors[3 * pixel]);
    }
  }
  return picture;
}

}  // namespace

absl::Status WriteTopView(const PointCloud& cloud, const std::filesystem::path& path) {
  Picture picture = Draw(cloud);
  return WriteImage(cv::Mat(picture.height, picture.width, CV_8UC3, picture.colors.data()), path);
}

}  // namespace shardline
