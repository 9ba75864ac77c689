#include "ops/optimizer/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardline {

double ScheduleFactor(const proto::Schedule& schedule, int64_t steps) {
  const int64_t warmup = schedule.warmup_steps();
  if (steps < warmup) {
    if (schedule.warmup_start() == 0) return static_cast<double>(steps + 1) / warmup;
    return std::lerp(schedule.warmup_start(), 1, static_cast<double>(steps) / warmup);
  }
  const auto progress = [&](const auto& decay) {
    return std::min(1.0, static_cast<double>(steps - warmup) / (decay.total_steps() - warmup));
  };
  if (schedule.has_cosine()) {
    const auto& decay = schedule.cosine();
    return std::lerp(decay.final_factor(), 1,
                     (1 + std::cos(std::numbers::pi * progress(decay))) / 2);
  }
  if (schedule.has_polynomial()) {
    const auto& decay = schedule.polynomial();
    return std::lerp(decay.final_factor(), 1, std::pow(1 - progress(decay), decay.power()));
  }
  const auto& boundaries = schedule.piecewise().boundaries();
  const int passed = std::ranges::upper_bound(boundaries, steps) - boundaries.begin();
  return passed == 0 ? 1 : schedule.piecewise().factors(passed - 1);
}

}  // namespace shardline
