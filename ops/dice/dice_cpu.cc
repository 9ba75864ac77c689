#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <vector>

#include "ops/dice/dice.h"

namespace shardline {

template <typename T>
void SelectHardExamples(std::span<const T> logits, std::span<const T> text, std::span<const T> mask,
                        std::span<bool> selected) {
  PixelCounts counts;
  std::vector<T> background;
  background.reserve(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) {
    counts += PixelCounts::Of(text[i], mask[i]);
    if (!IsSet(text[i])) background.push_back(Hardness(logits[i]));
  }
  T threshold = -std::numeric_limits<T>::infinity();
  if (const int64_t hard = counts.Hard(); hard > 0) {
    std::ranges::nth_element(background, background.begin() + (hard - 1), std::greater());
    threshold = background[hard - 1];
  }
  for (size_t i = 0; i < logits.size(); ++i) {
    selected[i] = IsSelected(logits[i], text[i], mask[i], threshold);
  }
}

template <typename T>
DiceSums SumDice(std::span<const T> logits, std::span<const T> targets,
                 std::span<const bool> selected) {
  DiceSums sums;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (selected[i]) sums += DiceSums::Of(logits[i], targets[i]);
  }
  return sums;
}

template <typename T>
void DiceBackward(std::span<const T> logits, std::span<const T> targets,
                  std::span<const bool> selected, const DiceSums& sums, double scale,
                  std::span<T> logit_gradient) {
  const auto slope = DiceSlope<T>::Of(sums, scale);
  for (size_t i = 0; i < logits.size(); ++i) {
    logit_gradient[i] = slope.At(logits[i], targets[i], selected[i]);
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
