#include "models/bmn/proposals.h"

#include <algorithm>
#include <cmath>

#include "models/bmn/labels.h"

namespace shardline::bmn {
namespace {

constexpr size_t kMaxProposals = 100;

// The steps that are a peak, or reach half of the highest.
std::vector<bool> Likely(std::span<const float> probabilities) {
  const float half = std::ranges::max(probabilities) / 2;
  const auto at = [&](int64_t t) {
    return t < 0 || t >= std::ssize(probabilities) ? 0 : probabilities[t];
  };
  std::vector<bool> likely(probabilities.size());
  for (int64_t t = 0; t < std::ssize(likely); ++t)
    likely[t] = at(t) > half || (at(t) > at(t - 1) && at(t) > at(t + 1));
  return likely;
}

}  // namespace

std::vector<Proposal> Candidates(std::span<const float> starts, std::span<const float> ends,
                                 std::span<const float> confidence) {
  std::vector<bool> is_start = Likely(starts);
  std::vector<bool> is_end = Likely(ends);
  is_start.front() = true;
  is_end.back() = true;
  const size_t steps = starts.size();
  const auto at = [&](double step) { return step / steps; };
  std::vector<Proposal> candidates;
  for (size_t d = 0; d < confidence.size() / steps; ++d) {
    for (size_t s = 0; s + d < steps; ++s) {
      const double score = double{starts[s]} * ends[s + d] * confidence[d * steps + s];
      if (is_start[s] && is_end[s + d] && std::isfinite(score))
        candidates.push_back({{at(s), at(s + d + 1)}, score});
    }
  }
  return candidates;
}

std::vector<Proposal> SoftNms::Select(std::vector<Proposal> candidates, double duration) const {
  std::vector<Proposal> kept;
  while (kept.size() < kMaxProposals && !candidates.empty()) {
    const auto place = std::ranges::max_element(candidates, {}, &Proposal::score);
    const auto [best, score] = *place;
    candidates.erase(place);
    kept.push_back({{best.start * duration, best.end * duration}, score});
    const double threshold = t1 + (t2 - t1) * (best.end - best.start);
    for (Proposal& other : candidates) {
      const double iou = Iou(best, other.segment);
      if (iou > threshold) other.score *= std::exp(-iou * iou / alpha);
    }
  }
  return kept;
}

}  // namespace shardline::bmn
