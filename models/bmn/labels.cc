#include "models/bmn/labels.h"

#include <algorithm>

namespace shardline::bmn {
namespace {

constexpr double kBoundarySteps = 3;

double Overlap(const Segment& a, const Segment& b) {
  return std::max(0.0, std::min(a.end, b.end) - std::max(a.start, b.start));
}

std::span<float> Extend(std::vector<float>& values, size_t count) {
  values.resize(values.size() + count);
  return std::span(values).last(count);
}

void Raise(float& label, double value) { label = std::max(label, static_cast<float>(value)); }

}  // namespace

double Iou(const Segment& a, const Segment& b) {
  const double overlap = Overlap(a, b);
  return overlap > 0 ? overlap / ((a.end - a.start) + (b.end - b.start) - overlap) : 0;
}

void Labels::Append(const Video& video, int steps, int durations) {
  const std::span<float> own_starts = Extend(starts, steps);
  const std::span<float> own_ends = Extend(ends, steps);
  const std::span<float> own_overlaps = Extend(overlaps, size_t{1} * durations * steps);
  const auto fraction = [&](double time) { return std::clamp(time / video.duration, 0.0, 1.0); };
  const auto at = [&](double step) { return step / steps; };
  const double reach = at(kBoundarySteps / 2);
  for (const Segment& seconds : video.segments) {
    if (seconds.end <= seconds.start) continue;
    const Segment segment{fraction(seconds.start), fraction(seconds.end)};
    for (int s = 0; s < steps; ++s) {
      const Segment step{at(s), at(s + 1)};
      Raise(own_starts[s], Overlap(step, {segment.start - reach, segment.start + reach}) * steps);
      Raise(own_ends[s], Overlap(step, {segment.end - reach, segment.end + reach}) * steps);
      for (int d = 0; d < durations && s + d < steps; ++d) {
        Raise(own_overlaps[d * steps + s], Iou(segment, {at(s), at(s + d + 1)}));
      }
    }
  }
}

}  // namespace shardline::bmn
