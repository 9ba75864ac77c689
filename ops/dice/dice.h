// The dice coefficient over selected pixels, and PSENet's way to select them. Each call covers one
// map of one image, so its spans are all of one length. T is float or double.
#pragma once

#include <span>

#include "ops/dice/pixel.h"

namespace shardline {

// Online hard-example mining. Of the pixels whose `mask` is above 0.5, selects the text, and the
// background whose logit is among the 3n highest of all background, for n selected pixels of text.
// Logits that tie are all taken. With no text or no background, the mask alone decides.
template <typename T>
void SelectHardExamples(std::span<const T> logits, std::span<const T> text, std::span<const T> mask,
                        std::span<bool> selected);

template <typename T>
DiceSums SumDice(std::span<const T> logits, std::span<const T> targets,
                 std::span<const bool> selected);

// The gradient of `scale` times the coefficient.
template <typename T>
void DiceBackward(std::span<const T> logits, std::span<const T> targets,
                  std::span<const bool> selected, const DiceSums& sums, double scale,
                  std::span<T> logit_gradient);

}  // namespace shardline
