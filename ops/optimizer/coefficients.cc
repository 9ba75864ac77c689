#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/optimizer/optimizer.h"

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

Coefficients CoefficientsOf(const proto::Optimizer& optimizer, int64_t update,
                            int64_t trainer_step) {
  const double lr = optimizer.lr() * ScheduleFactor(optimizer.schedule(), trainer_step - 1);
  Coefficients c;
  c.rate = lr;
  if (optimizer.decoupled_weight_decay()) {
    c.shrink = 1 - lr * optimizer.weight_decay();
  } else {
    c.l2 = optimizer.weight_decay();
  }
  if (optimizer.has_momentum()) {
    c.rule = optimizer.momentum().nesterov() ? Rule::kNesterov : Rule::kMomentum;
    c.momentum = optimizer.momentum().momentum();
  } else if (optimizer.has_adagrad()) {
    c.rule = Rule::kAdagrad;
    c.epsilon = optimizer.adagrad().epsilon();
  } else if (optimizer.has_lazy_adam()) {
    const auto& adam = optimizer.lazy_adam();
    const double square_correction = std::sqrt(1 - std::pow(adam.beta2(), update));
    c.rule = Rule::kAdam;
    c.rate = lr * square_correction / (1 - std::pow(adam.beta1(), update));
    c.mean_gain = 1 - adam.beta1();
    c.square_gain = 1 - adam.beta2();
    c.epsilon = adam.epsilon() * (adam.scale_epsilon() ? square_correction : 1);
  } else if (optimizer.has_rowwise_adagrad()) {
    c.epsilon = optimizer.rowwise_adagrad().epsilon();
  } else if (optimizer.has_ftrl() && c.rate > 0) {
    // It divides by the rate. At a rate of 0 the rule stays SGD, which then changes nothing.
    const auto& ftrl = optimizer.ftrl();
    c.rule = Rule::kFtrl;
    c.first_square = ftrl.initial_accumulator();
    c.l1 = ftrl.l1();
    c.shrinkage = 2 * ftrl.l2_shrinkage();
    c.curvature = 2 * ftrl.l2() + ftrl.beta() / lr;
  }
  return c;
}

}  // namespace shardline
