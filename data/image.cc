#include "data/image.h"

#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "opencv2/imgcodecs.hpp"
#include "opencv2/imgproc.hpp"

namespace shardline {
namespace {

absl::StatusOr<cv::Mat> Decode(const std::filesystem::path& path, bool roughly) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const std::string_view bytes = file.bytes();
  // Only a JPEG is quicker to decode at a lower resolution.
  roughly &= bytes.starts_with("\xff\xd8");
  cv::Mat image;
  try {
    if (!bytes.empty() && bytes.size() <= std::numeric_limits<int>::max()) {
      image = cv::imdecode({bytes.data(), static_cast<int>(bytes.size())},
                           roughly ? cv::IMREAD_REDUCED_GRAYSCALE_8 : cv::IMREAD_COLOR_RGB);
    }
  } catch (const cv::Exception& error) {
    return BadInput("cannot decode ", path.string(), ": ", error.err);
  }
  if (image.empty()) return BadInput(path.string(), " is cut short, damaged or not an image");
  return image;
}

}  // namespace

absl::StatusOr<cv::Mat> ReadImage(const std::filesystem::path& path) { return Decode(path, false); }

absl::Status CheckImage(const std::filesystem::path& path) { return Decode(path, true).status(); }

absl::Status WriteImage(const cv::Mat& image, const std::filesystem::path& path) {
  cv::Mat reversed;
  cv::cvtColor(image, reversed, cv::COLOR_RGB2BGR);
  std::vector<uint8_t> bytes;
  if (!cv::imencode(path.extension(), reversed, bytes)) {
    return Failure("cannot encode ", path.string());
  }
  return ReplaceFile(path, AsBytes(std::span(bytes)));
}

}  // namespace shardline
