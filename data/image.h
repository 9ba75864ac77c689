// Image files. In memory an image is 8-bit RGB, which is not OpenCV's usual order.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "opencv2/core/mat.hpp"

namespace shardline {

// Upright, if the file says how the camera was held.
absl::StatusOr<cv::Mat> ReadImage(const std::filesystem::path& path);
// Fails if ReadImage would, in less time.
absl::Status CheckImage(const std::filesystem::path& path);

// In the format that the extension names.
absl::Status WriteImage(const cv::Mat& image, const std::filesystem::path& path);

}  // namespace shardline
