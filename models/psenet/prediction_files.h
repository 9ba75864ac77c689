#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "data/icdar.h"
#include "opencv2/core/mat.hpp"

namespace shardline::psenet {

// Writes submit_ic15/res_NAME.txt, and boxes/NAME.jpg with the boxes drawn, into `folder`.
absl::Status WritePredictions(const std::string& name, const cv::Mat& image,
                              std::span<const TextBox> boxes, const std::filesystem::path& folder);

}  // namespace shardline::psenet
