#include "models/bmn/demo.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/random.h"

namespace shardline::bmn {
namespace {

constexpr int kTrainingVideos = 128;
constexpr int kValidationVideos = 32;
// Against noise of ±1.
constexpr float kSignal = 0.3f;

}  // namespace

std::vector<Video> GenerateVideos() {
  Random random(Fingerprint("videos"));
  std::vector<Video> videos;
  for (int i = 0; i < kTrainingVideos + kValidationVideos; ++i) {
    const std::string id = absl::StrFormat("demo%03d", i);
    Video video{"v_" + id, id, 30.0 + random.Below(150),
                i < kTrainingVideos ? "training" : "validation"};
    const int actions = 1 + static_cast<int>(random.Below(3));
    const double room = video.duration / actions;
    for (int action = 0; action < actions; ++action) {
      const double start = action + 0.22 + 0.2 * random.Signed();
      const double end = action + 0.78 + 0.2 * random.Signed();
      video.segments.push_back({start * room, end * room});
    }
    videos.push_back(video);
  }
  return videos;
}

std::vector<float> GenerateFeatures(const Video& video, int steps, int channels) {
  Random noise(Fingerprint(video.name));
  std::vector<float> features;
  for (int step = 0; step < steps; ++step) {
    const double time = (step + 0.5) / steps * video.duration;
    const bool active = std::ranges::any_of(
        video.segments, [&](const Segment& s) { return s.start <= time && time < s.end; });
    Random pattern(Fingerprint("action"));
    for (int c = 0; c < channels; ++c)
      features.push_back(noise.Signed() + (active ? kSignal * pattern.Signed() : 0));
  }
  return features;
}

}  // namespace shardline::bmn
