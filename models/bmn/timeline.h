#pragma once

#include <span>

#include "data/activitynet.h"
#include "opencv2/core/mat.hpp"

namespace shardline::bmn {

// A picture of the first ten `proposals`, a row each, below the video's own segments.
cv::Mat DrawTimeline(const Video& video, std::span<const Proposal> proposals);

}  // namespace shardline::bmn
