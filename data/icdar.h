// ICDAR 2015's text files: a line "x1,y1,x2,y2,x3,y3,x4,y4[,transcription]" for each box.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

struct TextBox {
  // x and y of each, in pixels.
  std::array<std::array<double, 2>, 4> corners;
  // Its transcription is ###: finding it and missing it are both right.
  bool ignored = false;
};

// `name` begins error messages.
absl::StatusOr<std::vector<TextBox>> ParseTextBoxes(std::string_view text, std::string_view name);

// The boxes of each image, such as img_7, from a folder or zip of its gt_img_7.txt, res_img_7.txt
// or img_7.txt, or from one such file. If any file has the `prefix`, only those that have it count.
using BoxesByImage = std::map<std::string, std::vector<TextBox>>;
absl::StatusOr<BoxesByImage> ReadTextBoxes(const std::filesystem::path& path,
                                           std::string_view prefix);

// The corners must be whole numbers.
absl::Status WriteTextBoxes(std::span<const TextBox> boxes, const std::filesystem::path& path);

}  // namespace shardline
