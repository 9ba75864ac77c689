// A batch as the network takes it.
#pragma once

#include "models/minkunet/dataset.h"
#include "shardline/torch/sparse_tensor.h"

namespace shardline::minkunet {

struct DeviceBatch {
  // Merges the points there as MergeForTraining or MergeForInference would, unless the batch is
  // merged already. Then it also sets the weight of a batch for training.
  static DeviceBatch Of(const ScanBatch& batch, at::Device device);

  ops::SparseTensor input;
  // For training, as int64.
  at::Tensor targets;
  // The row of `input` for each of the batch's. It is undefined if they are the same.
  at::Tensor rows;
};

}  // namespace shardline::minkunet
