#include "data/points/top_view.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "png.h"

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
  const Picture picture = Draw(cloud);
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(picture.width),
                  .height = static_cast<png_uint_32>(picture.height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, /*convert_to_8_bit=*/0,
                                picture.colors.data(), /*row_stride=*/0, nullptr) == 0) {
    return Failure("cannot encode ", path.string(), ": ", image.message);
  }
  bytes.resize(size);
  return ReplaceFile(path, bytes);
}

}  // namespace shardline
