#include "ops/optimizer/optimizer.h"

#include <cmath>

#include "ops/optimizer/schedule.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizer/optimizer.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Coefficients = RowUpdate::Coefficients;
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats All(float value) { return hn::Set(hn::ScalableTag<float>(), value); }

// A rule advances its state and returns the direction in which the weights should fall.
struct Sgd {
  static constexpr int kSlots = 0;
  static HWY_INLINE Floats Step(const Coefficients&, Floats g, Floats&, Floats&) { return g; }
};

template <bool kNesterov>
struct Momentum {
  static constexpr int kSlots = 1;
  static HWY_INLINE Floats Step(const Coefficients& c, Floats g, Floats& velocity, Floats&) {
    velocity = All(c.momentum) * velocity + g;
    return kNesterov ? g + All(c.momentum) * velocity : velocity;
  }
};

struct Adagrad {
  static constexpr int kSlots = 1;
  static HWY_INLINE Floats Step(const Coefficients& c, Floats g, Floats& squares, Floats&) {
    squares = squares + g * g;
    return g / (hn::Sqrt(squares) + All(c.epsilon));
  }
};

struct Adam {
  static constexpr int kSlots = 2;
  static HWY_INLINE Floats Step(const Coefficients& c, Floats g, Floats& mean, Floats& square) {
    mean = mean + All(c.mean_gain) * (g - mean);
    square = square + All(c.square_gain) * (g * g - square);
    return mean / (hn::Sqrt(square) + All(c.epsilon));
  }
};

// Updates the `count` elements at `row`, at most one vector's worth.
template <typename Rule>
HWY_INLINE void UpdateLanes(const Coefficients& c, size_t dim, size_t count, float* row,
                            const float* gradient) {
  const hn::ScalableTag<float> d;
  const Floats weights = hn::LoadN(d, row, count);
  Floats first = Rule::kSlots > 0 ? hn::LoadN(d, row + dim, count) : All(0);
  Floats second = Rule::kSlots > 1 ? hn::LoadN(d, row + 2 * dim, count) : All(0);
  const Floats g = hn::LoadN(d, gradient, count) + All(c.l2) * weights;
  const Floats direction = Rule::Step(c, g, first, second);
  hn::StoreN(All(c.shrink) * weights - All(c.rate) * direction, d, row, count);
  if constexpr (Rule::kSlots > 0) hn::StoreN(first, d, row + dim, count);
  if constexpr (Rule::kSlots > 1) hn::StoreN(second, d, row + 2 * dim, count);
}

// Takes the coefficients by value, so that stores to the row cannot be thought to change them.
template <typename Rule>
HWY_INLINE void UpdateRow(const Coefficients c, size_t dim, float* row, const float* gradient) {
  const size_t lanes = hn::Lanes(hn::ScalableTag<float>());
  size_t i = 0;
  for (; i + lanes <= dim; i += lanes) UpdateLanes<Rule>(c, dim, lanes, row + i, gradient + i);
  if (i < dim) UpdateLanes<Rule>(c, dim, dim - i, row + i, gradient + i);
}

void SgdRow(const Coefficients& c, size_t dim, float* row, const float* gradient) {
  UpdateRow<Sgd>(c, dim, row, gradient);
}
void MomentumRow(const Coefficients& c, size_t dim, float* row, const float* gradient) {
  UpdateRow<Momentum<false>>(c, dim, row, gradient);
}
void NesterovRow(const Coefficients& c, size_t dim, float* row, const float* gradient) {
  UpdateRow<Momentum<true>>(c, dim, row, gradient);
}
void AdagradRow(const Coefficients& c, size_t dim, float* row, const float* gradient) {
  UpdateRow<Adagrad>(c, dim, row, gradient);
}
void AdamRow(const Coefficients& c, size_t dim, float* row, const float* gradient) {
  UpdateRow<Adam>(c, dim, row, gradient);
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(SgdRow);
HWY_EXPORT(MomentumRow);
HWY_EXPORT(NesterovRow);
HWY_EXPORT(AdagradRow);
HWY_EXPORT(AdamRow);

RowUpdate::RowUpdate(const proto::Optimizer& optimizer, int dim, int64_t update,
                     int64_t trainer_step)
    : dim_(dim) {
  // Until a target is chosen, the pointers below lead to a stub that asks the CPU on every call.
  if (hwy::ChosenTarget& target = hwy::GetChosenTarget(); !target.IsInitialized()) {
    target.Update(hwy::SupportedTargets());
  }
  const double lr = optimizer.lr() * ScheduleFactor(optimizer.schedule(), trainer_step - 1);
  Coefficients& c = coefficients_;
  c.rate = lr;
  if (optimizer.decoupled_weight_decay()) {
    c.shrink = 1 - lr * optimizer.weight_decay();
  } else {
    c.l2 = optimizer.weight_decay();
  }

  if (optimizer.has_momentum()) {
    c.momentum = optimizer.momentum().momentum();
    kernel_ = optimizer.momentum().nesterov() ? HWY_DYNAMIC_POINTER(NesterovRow)
                                              : HWY_DYNAMIC_POINTER(MomentumRow);
  } else if (optimizer.has_adagrad()) {
    c.epsilon = optimizer.adagrad().epsilon();
    kernel_ = HWY_DYNAMIC_POINTER(AdagradRow);
  } else if (optimizer.has_lazy_adam()) {
    const auto& adam = optimizer.lazy_adam();
    const double square_correction = std::sqrt(1 - std::pow(adam.beta2(), update));
    c.rate = lr * square_correction / (1 - std::pow(adam.beta1(), update));
    c.mean_gain = 1 - adam.beta1();
    c.square_gain = 1 - adam.beta2();
    c.epsilon = adam.epsilon() * (adam.scale_epsilon() ? square_correction : 1);
    kernel_ = HWY_DYNAMIC_POINTER(AdamRow);
  } else {
    kernel_ = HWY_DYNAMIC_POINTER(SgdRow);
  }
}

}  // namespace shardline
#endif
