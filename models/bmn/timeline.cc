#include "models/bmn/timeline.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "opencv2/imgproc.hpp"

namespace shardline::bmn {
namespace {

constexpr size_t kProposalsShown = 10;
constexpr int kTicks = 4;
// In pixels.
constexpr int kRow = 20;
constexpr int kLeft = 64;
constexpr int kLength = 680;
constexpr int kRight = 56;

}  // namespace

cv::Mat DrawTimeline(const Video& video, std::span<const Proposal> proposals) {
  proposals = proposals.first(std::min(proposals.size(), kProposalsShown));
  const int first_row = video.segments.empty() ? 1 : 2;
  const int axis_row = first_row + static_cast<int>(proposals.size());
  cv::Mat picture((axis_row + 1) * kRow + 4, kLeft + kLength + kRight, CV_8UC3,
                  cv::Scalar::all(255));
  const auto x = [&](double time) {
    return kLeft + cvRound(std::clamp(time / video.duration, 0.0, 1.0) * kLength);
  };
  const auto write = [&](const std::string& text, int left, int row) {
    cv::putText(picture, text, {left, row * kRow + 15}, cv::FONT_HERSHEY_SIMPLEX, 0.45, {}, 1,
                cv::LINE_AA);
  };
  const auto bar = [&](const Segment& segment, int row, const cv::Scalar& colour) {
    cv::rectangle(picture, {x(segment.start), row * kRow + 4}, {x(segment.end), row * kRow + 16},
                  colour, cv::FILLED);
  };

  write(video.name, 8, 0);
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double time = video.duration * tick / kTicks;
    cv::line(picture, {x(time), kRow}, {x(time), axis_row * kRow}, cv::Scalar::all(210));
    write(absl::StrFormat("%.4g", time), x(time) - 6, axis_row);
  }
  if (!video.segments.empty()) write("truth", 8, 1);
  for (const Segment& segment : video.segments) bar(segment, 1, {230, 130, 30});
  int row = first_row;
  for (const auto& [segment, score] : proposals) {
    write(absl::StrFormat("%.3f", score), 8, row);
    bar(segment, row++, {40, 110, 190});
  }
  return picture;
}

}  // namespace shardline::bmn
