// dice.h on a device, for a whole batch at once.
#pragma once

#include <cstdint>

#include "ops/cuda/stream.h"
#include "ops/dice/dice.h"

namespace shardline::cuda {

// All are [images, pixels].
template <typename T>
void SelectHardExamples(const Stream& stream, int64_t images, int64_t pixels, const T* logits,
                        const T* text, const T* mask, bool* selected);

template <typename T>
struct DiceBatch {
  // These are [images, maps], and the gradient is like the logits.
  void Sum(const Stream& stream, DiceSums* sums) const;
  void Backward(const Stream& stream, const DiceSums* sums, const T* scales,
                T* logit_gradient) const;

  int64_t images = 0;
  int64_t maps = 0;
  int64_t pixels = 0;
  // [images, maps, pixels]
  const T* logits = nullptr;
  const T* targets = nullptr;
  // [images, pixels]
  const bool* selected = nullptr;
};

}  // namespace shardline::cuda
