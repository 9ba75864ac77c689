// What the kernels over dense tensors take and give, on any device.
#pragma once

#include <cstdint>

namespace shardline {

enum class Rule { kSgd, kMomentum, kNesterov, kAdagrad, kAdam, kFtrl };

// The floats of state that a rule keeps for each weight.
constexpr int SlotsOf(Rule rule) {
  return (rule != Rule::kSgd) + (rule == Rule::kAdam || rule == Rule::kFtrl);
}

// An optimizer's rule, with its numbers worked out for one update.
struct Coefficients {
  Rule rule = Rule::kSgd;
  float gradient_scale = 1;
  float rate = 0;
  // Weight decay: the gradient gains l2 * weight, and the weight is first scaled by `shrink`.
  float l2 = 0;
  float shrink = 1;
  float momentum = 0;
  // Adam's 1 - beta1 and 1 - beta2.
  float mean_gain = 0;
  float square_gain = 0;
  float epsilon = 0;
  // FTRL's: where the sum of squares starts, the L1 strength, twice the L2 shrinkage, and twice the
  // L2 strength plus beta / rate.
  float first_square = 0;
  float l1 = 0;
  float shrinkage = 0;
  float curvature = 0;
};

// One update of `size` weights. Their state is laid out as in a table and a checkpoint: for each
// run of `width` weights, a run of `width` floats for each slot.
struct UpdateTask {
  float* weights = nullptr;
  float* state = nullptr;
  const float* gradient = nullptr;
  int64_t size = 0;
  int32_t width = 0;
  Coefficients coefficients;
};

// to[i] = factor * from[i]. A null `from` stands for zeros. With a null `to`, the products are only
// summarised.
struct CopyTask {
  const float* from = nullptr;
  float* to = nullptr;
  int64_t size = 0;
  float factor = 1;
};

// Of the results of a CopyTask. It has no initialisers, as a GPU keeps it in shared memory.
struct Summary {
  constexpr void Add(const Summary& other) {
    if (other.largest_bits > largest_bits) largest_bits = other.largest_bits;
    checksum += other.checksum;
    squares += other.squares;
  }

  // Those of the largest magnitude. As integers they put NaN above infinity.
  uint32_t largest_bits;
  // The same on every device. It changes with any value, and with their order.
  uint32_t checksum;
  double squares;
};

}  // namespace shardline
