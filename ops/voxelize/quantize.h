// Voxelization on an unbounded grid, and batching, as MinkowskiEngine's `sparse_quantize` and
// `sparse_collate`.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/status.h"
#include "ops/cell_index.h"
#include "ops/host_device.h"
#include "ops/voxelize/grid.h"

namespace shardline {

enum class Placement { kInCell, kNotFinite, kTooFar };

// A point is in cell floor(p / size), worked out in T. It is too far if that is beyond 32 bits.
template <typename T>
SHARDLINE_HOST_DEVICE Placement Place(const T* point, const std::array<double, 3>& size,
                                      std::array<int32_t, 3>& cell) {
  if (!std::isfinite(point[0]) || !std::isfinite(point[1]) || !std::isfinite(point[2])) {
    return Placement::kNotFinite;
  }
  for (int axis = 0; axis < 3; ++axis) {
    const T whole = std::floor(point[axis] / static_cast<T>(size[axis]));
    if (whole < T{-0x1p31} || whole >= T{0x1p31}) return Placement::kTooFar;
    cell[axis] = static_cast<int32_t>(whole);
  }
  return Placement::kInCell;
}

template <typename T>
absl::Status PointTooFar(int64_t index, const T* point, const std::array<double, 3>& size) {
  return BadInput("point ", index, " is out of range: (", point[0], ", ", point[1], ", ", point[2],
                  ") is over 2^31 voxels of (", size[0], ", ", size[1], ", ", size[2],
                  ") from the origin");
}

// Views of a Quantizer's buffers, which its next call overwrites.
struct Quantized {
  // For each voxel the label of its points, or `ignore` if they differ. `labels` are by point.
  std::vector<int32_t> Labels(std::span<const int32_t> labels, int32_t ignore) const;

  // For each voxel the row of its first point, or the mean row. `rows` are by point.
  template <typename T>
  std::vector<T> FirstRows(std::span<const T> rows, int64_t columns) const;
  template <typename T>
  std::vector<T> MeanRows(std::span<const T> rows, int64_t columns) const;

  // As x, y, z, in the order of their first points.
  std::span<const std::array<int32_t, 3>> cells;
  std::span<const int32_t> first_point;
  // kNoRow for the `dropped` points, which have a coordinate that is not finite.
  std::span<const int32_t> voxel_of_point;
  int64_t dropped = 0;
};

// Allocates only when a cloud needs more room than any before it. Not thread-safe.
class Quantizer {
 public:
  // A point that is too far is an error.
  template <typename T>
  absl::StatusOr<Quantized> Quantize(const Points<T>& points, std::array<double, 3> size);

 private:
  CellIndex<3> index_;
  std::vector<int32_t> first_point_;
  std::vector<int32_t> voxel_of_point_;
};

// Samples one after another. Nothing is merged or shifted, and an empty sample uses up its number.
struct VoxelBatch {
  // Fails, and adds nothing, unless there is a row of features and a label for each cell.
  absl::Status Append(std::span<const std::array<int32_t, 3>> cells,
                      std::span<const float> sample_features,
                      std::span<const int32_t> sample_labels);

  int64_t channels = 0;
  bool labelled = false;
  int32_t samples = 0;
  // As sample, x, y, z.
  std::vector<std::array<int32_t, 4>> coordinates;
  std::vector<float> features;
  std::vector<int32_t> labels;
};

}  // namespace shardline
