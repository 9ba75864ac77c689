#include "models/minkunet/device_batch.h"

#include "models/tensor_view.h"
#include "shardline/torch/segment.h"
#include "worker/torch/transfer.h"

namespace shardline::minkunet {
namespace {

using at::Tensor;

Tensor AgreedTargets(const ops::MergedPoints& merged, const Tensor& of_points) {
  const Tensor first = of_points.index_select(0, merged.first_point);
  const Tensor differs = of_points != first.index_select(0, merged.row_of_point);
  const Tensor disputes =
      at::zeros_like(first).index_add_(0, merged.row_of_point, differs.to(at::kLong));
  return first.masked_fill(disputes > 0, kIgnored);
}

Tensor MeanFeatures(const ops::MergedPoints& merged, const Tensor& of_points) {
  const auto [rows, points] = merged.row_of_point.sort(/*stable=*/true, 0, false);
  const Tensor all_rows = at::arange(merged.first_point.size(0) + 1, rows.options());
  return ops::SegmentMean(of_points, points, at::searchsorted(rows, all_rows));
}

}  // namespace

DeviceBatch DeviceBatch::Of(const ScanBatch& batch, at::Device device) {
  const VoxelBatch& given = batch.voxels;
  const int64_t count = std::ssize(given.coordinates);
  const Tensor features = Upload(TensorOver(given.features, {count, given.channels}), device);
  const Tensor coordinates = Upload(TensorOver(given.coordinates, {count, 4}, at::kInt), device);
  const Tensor targets =
      given.labelled ? Upload(TensorOver(given.labels), device).to(at::kLong) : Tensor();
  if (batch.merged) return {{features, coordinates}, targets};

  const ops::MergedPoints merged = ops::MergePoints(features, coordinates);
  if (!given.labelled)
    return {merged.tensor.With(MeanFeatures(merged, features)), {}, merged.row_of_point};
  const Tensor agreed = AgreedTargets(merged, targets);
  batch.weight = (agreed != kIgnored).sum().item<double>();
  return {merged.tensor, agreed, merged.row_of_point};
}

}  // namespace shardline::minkunet
