// quantize.h on a device.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "ops/cuda/numbering.h"
#include "ops/cuda/stream.h"
#include "ops/voxelize/quantize.h"

namespace shardline::cuda {

// As shardline::Quantized.
struct Quantized {
  Array<int32_t> Labels(const Stream& stream, const int32_t* labels, int32_t ignore) const;
  template <typename T>
  Array<T> FirstRows(const Stream& stream, const T* rows, int64_t columns) const;
  template <typename T>
  Array<T> MeanRows(const Stream& stream, const T* rows, int64_t columns) const;

  Array<Cell<3>> cells;
  Array<int32_t> first_point;
  Array<int32_t> voxel_of_point;
};

// Waits once.
template <typename T>
absl::StatusOr<Quantized> Quantize(const Stream& stream, const Points<T>& points,
                                   std::array<double, 3> size);

}  // namespace shardline::cuda
