#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <vector>

#include "ops/dice/dice.h"

namespace shardline {
namespace {

constexpr size_t kNegativesPerPositive = 3;

template <typename T>
T Sigmoid(T logit) {
  return 1 / (1 + std::exp(-logit));
}

}  // namespace

template <typename T>
void SelectHardExamples(std::span<const T> logits, std::span<const T> text, std::span<const T> mask,
                        std::span<bool> selected) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  size_t positives = 0;
  std::vector<T> background;
  background.reserve(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) {
    if (text[i] > 0.5) {
      positives += mask[i] > 0.5;
    } else {
      // NaN has no place in an order.
      background.push_back(std::isnan(logits[i]) ? kInfinity : logits[i]);
    }
  }
  T threshold = -kInfinity;
  if (const size_t count = std::min(kNegativesPerPositive * positives, background.size());
      count > 0) {
    std::ranges::nth_element(background, background.begin() + (count - 1), std::greater());
    threshold = background[count - 1];
  }
  for (size_t i = 0; i < logits.size(); ++i) {
    selected[i] = mask[i] > 0.5 && (text[i] > 0.5 || !(logits[i] < threshold));
  }
}

template <typename T>
DiceSums SumDice(std::span<const T> logits, std::span<const T> targets,
                 std::span<const bool> selected) {
  DiceSums sums;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (!selected[i]) continue;
    const T p = Sigmoid(logits[i]);
    sums.overlap += p * targets[i];
    sums.squares += p * p + targets[i] * targets[i];
  }
  return sums;
}

template <typename T>
void DiceBackward(std::span<const T> logits, std::span<const T> targets,
                  std::span<const bool> selected, const DiceSums& sums, double scale,
                  std::span<T> logit_gradient) {
  const T factor = 2 * scale / sums.squares;
  const T coefficient = sums.Coefficient();
  for (size_t i = 0; i < logits.size(); ++i) {
    const T p = selected[i] ? Sigmoid(logits[i]) : 0;
    logit_gradient[i] = factor * (targets[i] - coefficient * p) * p * (1 - p);
  }
}

template void SelectHardExamples(std::span<const float>, std::span<const float>,
                                 std::span<const float>, std::span<bool>);
template void SelectHardExamples(std::span<const double>, std::span<const double>,
                                 std::span<const double>, std::span<bool>);
template DiceSums SumDice(std::span<const float>, std::span<const float>, std::span<const bool>);
template DiceSums SumDice(std::span<const double>, std::span<const double>, std::span<const bool>);
template void DiceBackward(std::span<const float>, std::span<const float>, std::span<const bool>,
                           const DiceSums&, double, std::span<float>);
template void DiceBackward(std::span<const double>, std::span<const double>, std::span<const bool>,
                           const DiceSums&, double, std::span<double>);

}  // namespace shardline
