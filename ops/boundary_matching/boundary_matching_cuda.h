// boundary_matching.h on a device.
#pragma once

#include <cstdint>

#include "ops/boundary_matching/boundary_matching.h"
#include "ops/cuda/stream.h"

namespace shardline::cuda {

template <typename T>
class SparseMatrix {
 public:
  SparseMatrix(const Stream& stream, const shardline::SparseMatrix& host);

  // From `input` [videos, width, channels] to `output` [videos, rows, channels].
  void Multiply(const Stream& stream, const T* input, int64_t videos, int64_t channels,
                T* output) const;

 private:
  int64_t width_;
  Array<int64_t> offsets_;
  Array<int32_t> columns_;
  Array<T> values_;
};

}  // namespace shardline::cuda
