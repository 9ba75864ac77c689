#include "common/status.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/groups.h"
#include "ops/voxelize/quantize_cuda.h"

namespace shardline::cuda {

template <typename T>
absl::StatusOr<Quantized> Quantize(const Stream& stream, const Points<T>& points,
                                   std::array<double, 3> size) {
  RETURN_IF_ERROR(points.Validate());
  RETURN_IF_ERROR(ValidateVoxelSize<T>(size));
  const int64_t count = points.count();
  const Array<Cell<3>> cells = stream.Allocate<Cell<3>>(count);
  const Array<bool> placed = stream.Allocate<bool>(count);
  bool* const has_cell = placed.data();
  const Array<int64_t> too_far =
      MarkFirst(stream, count, [=, cell = cells.data()] __device__(int64_t i) {
        const Placement placement = Place(points[i], size, cell[i]);
        has_cell[i] = placement == Placement::kInCell;
        return placement == Placement::kTooFar;
      });
  const Numbering<3> voxels = Number<3>(stream, cells.span(), has_cell, too_far.data());
  if (voxels.marked >= 0) {
    const std::vector<T> point = stream.Download(std::span(points[voxels.marked], 3));
    return PointTooFar(voxels.marked, point.data(), size);
  }
  return Quantized{voxels.table.cells, voxels.first_item, voxels.row_of_item};
}

Array<int32_t> Quantized::Labels(const Stream& stream, const int32_t* labels,
                                 int32_t ignore) const {
  const Array<int32_t> agreed = FirstRows(stream, labels, 1);
  const int32_t* const voxel = voxel_of_point.data();
  const int32_t* const first = first_point.data();
  ForEach(stream, voxel_of_point.size(), [=, out = agreed.data()] __device__(int64_t i) {
    if (voxel[i] != kNoRow && labels[i] != labels[first[voxel[i]]]) {
      atomicExch(out + voxel[i], ignore);
    }
  });
  return agreed;
}

template <typename T>
Array<T> Quantized::FirstRows(const Stream& stream, const T* rows, int64_t columns) const {
  const int32_t* const first = first_point.data();
  return Tabulate<T>(stream, cells.size(), columns, [=] __device__(int64_t voxel, int64_t c) {
    return rows[first[voxel] * columns + c];
  });
}

template <typename T>
Array<T> Quantized::MeanRows(const Stream& stream, const T* rows, int64_t columns) const {
  return GroupMeans(stream, GroupBy(stream, voxel_of_point.span(), cells.size()), rows, columns,
                    kMaxRows);
}

template absl::StatusOr<Quantized> Quantize(const Stream&, const Points<float>&,
                                            std::array<double, 3>);
template absl::StatusOr<Quantized> Quantize(const Stream&, const Points<double>&,
                                            std::array<double, 3>);
template Array<float> Quantized::FirstRows(const Stream&, const float*, int64_t) const;
template Array<double> Quantized::FirstRows(const Stream&, const double*, int64_t) const;
template Array<float> Quantized::MeanRows(const Stream&, const float*, int64_t) const;
template Array<double> Quantized::MeanRows(const Stream&, const double*, int64_t) const;

}  // namespace shardline::cuda
