// A generated data set, the same on every call.
#pragma once

#include <vector>

#include "data/activitynet.h"

namespace shardline::bmn {

// Each has one to three actions, and is in the subset "training" or "validation".
std::vector<Video> GenerateVideos();

// [steps, channels] of noise, to which every action adds one pattern.
std::vector<float> GenerateFeatures(const Video& video, int steps, int channels);

}  // namespace shardline::bmn
