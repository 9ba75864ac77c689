#include "models/psenet/prediction_files.h"

#include <algorithm>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "data/image.h"
#include "opencv2/imgproc.hpp"

namespace shardline::psenet {

absl::Status WritePredictions(const std::string& name, const cv::Mat& image,
                              std::span<const TextBox> boxes, const std::filesystem::path& folder) {
  const std::filesystem::path results = folder / "submit_ic15";
  const std::filesystem::path pictures = folder / "boxes";
  RETURN_IF_ERROR(CreateFolder(results));
  RETURN_IF_ERROR(CreateFolder(pictures));
  RETURN_IF_ERROR(WriteTextBoxes(boxes, results / absl::StrCat("res_", name, ".txt")));

  cv::Mat picture = image.clone();
  const int thickness = std::max(1, std::max(image.rows, image.cols) / 640);
  for (const TextBox& box : boxes) {
    std::vector<cv::Point> outline;
    outline.reserve(box.corners.size());
    for (const auto& [x, y] : box.corners) outline.emplace_back(cvRound(x), cvRound(y));
    cv::polylines(picture, outline, /*isClosed=*/true, {0, 255, 0}, thickness, cv::LINE_AA);
  }
  return WriteImage(picture, pictures / absl::StrCat(name, ".jpg"));
}

}  // namespace shardline::psenet
