// What mining and dice do with one pixel, on either device.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/host_device.h"

namespace shardline {

template <typename T>
constexpr bool IsSet(T value) {
  return value > T{0.5};
}

// NaN has no place in an order.
template <typename T>
SHARDLINE_HOST_DEVICE T Hardness(T logit) {
  return std::isnan(logit) ? std::numeric_limits<T>::infinity() : logit;
}

template <typename T>
constexpr bool IsSelected(T logit, T text, T mask, T threshold) {
  return IsSet(mask) && (IsSet(text) || !(logit < threshold));
}

struct PixelCounts {
  template <typename T>
  static constexpr PixelCounts Of(T text, T mask) {
    return {IsSet(text) && IsSet(mask), !IsSet(text)};
  }

  constexpr void operator+=(const PixelCounts& other) {
    positives += other.positives;
    background += other.background;
  }

  // How many pixels of background to take.
  constexpr int64_t Hard() const { return std::min(3 * positives, background); }

  int64_t positives = 0;
  int64_t background = 0;
};

template <typename T>
SHARDLINE_HOST_DEVICE T Sigmoid(T logit) {
  return 1 / (1 + std::exp(-logit));
}

// Sums over the selected pixels, for p = sigmoid(logit) and the target g.
struct DiceSums {
  template <typename T>
  SHARDLINE_HOST_DEVICE static DiceSums Of(T logit, T target) {
    const T p = Sigmoid(logit);
    return {p * target, p * p + target * target};
  }

  constexpr void operator+=(const DiceSums& other) {
    overlap += other.overlap;
    squares += other.squares;
  }

  constexpr double Coefficient() const { return 2 * overlap / squares; }

  // Of p·g.
  double overlap = 0;
  // Of p² + g², starting above zero so that an empty selection has a coefficient of 0.
  double squares = 0.002;
};

// The gradient of `scale` times a map's coefficient.
template <typename T>
struct DiceSlope {
  static constexpr DiceSlope Of(const DiceSums& sums, double scale) {
    return {static_cast<T>(2 * scale / sums.squares), static_cast<T>(sums.Coefficient())};
  }

  SHARDLINE_HOST_DEVICE T At(T logit, T target, bool selected) const {
    const T p = selected ? Sigmoid(logit) : 0;
    return factor * (target - coefficient * p) * p * (1 - p);
  }

  T factor;
  T coefficient;
};

}  // namespace shardline
