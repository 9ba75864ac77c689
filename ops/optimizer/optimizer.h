#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/table.pb.h"

namespace shardline {

// One update of a table: an optimizer's rule with its coefficients worked out for that update.
// An element's result does not depend on its place in the row or on the CPU's vector width.
class RowUpdate {
 public:
  struct Coefficients {
    float rate = 0;
    // Weight decay: the gradient gains l2 * weight, and the weight is first scaled by `shrink`.
    float l2 = 0;
    float shrink = 1;
    float momentum = 0;
    // Adam's 1 - beta1 and 1 - beta2.
    float mean_gain = 0;
    float square_gain = 0;
    float epsilon = 0;
  };

  // `update` counts the table's updates and `trainer_step` the pushing trainer's, both from 1.
  RowUpdate(const proto::Optimizer& optimizer, int dim, int64_t update, int64_t trainer_step);

  // `row` is `dim` weights followed by each slot of the optimizer's state.
  void Apply(float* row, const float* gradient) const {
    kernel_(coefficients_, dim_, row, gradient);
  }

 private:
  void (*kernel_)(const Coefficients&, size_t, float*, const float*) = nullptr;
  Coefficients coefficients_;
  size_t dim_;
};

}  // namespace shardline
