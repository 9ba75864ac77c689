// The optimizers on the CPU, for a table's rows and for dense tensors. An element's result does not
// depend on its place or on the width of the CPU's vectors.
#pragma once

#include "ops/optimizer/tasks.h"
#include "proto/table.pb.h"

namespace shardline {

// The factor on the learning rate for a trainer that has already taken `steps` steps.
double ScheduleFactor(const proto::Schedule& schedule, int64_t steps);

// `update` counts the table's or tensor's updates and `trainer_step` the trainer's, both from 1.
Coefficients CoefficientsOf(const proto::Optimizer& optimizer, int64_t update,
                            int64_t trainer_step);

// One update of a table.
class RowUpdate {
 public:
  RowUpdate(const proto::Optimizer& optimizer, int dim, int64_t update, int64_t trainer_step);

  // `row` is `dim` weights followed by each slot of the optimizer's state.
  void Apply(float* row, const float* gradient) const {
    kernel_(coefficients_, dim_, dim_, row, row + dim_, gradient);
  }

 private:
  void (*kernel_)(const Coefficients&, size_t, size_t, float*, float*, const float*);
  Coefficients coefficients_;
  size_t dim_;
};

void Update(const UpdateTask& task);
Summary Copy(const CopyTask& task);

}  // namespace shardline
