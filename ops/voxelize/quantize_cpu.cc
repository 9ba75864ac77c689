#include <algorithm>

#include "common/status.h"
#include "ops/voxelize/quantize.h"

namespace shardline {

template <typename T>
absl::StatusOr<Quantized> Quantizer::Quantize(const Points<T>& points, std::array<double, 3> size) {
  RETURN_IF_ERROR(points.Validate());
  RETURN_IF_ERROR(ValidateVoxelSize<T>(size));
  const auto count = static_cast<int32_t>(points.count());
  index_.Reset(count);
  first_point_.clear();
  voxel_of_point_.assign(count, kNoRow);
  int64_t dropped = 0;
  for (int32_t i = 0; i < count; ++i) {
    std::array<int32_t, 3> cell;
    const Placement placement = Place(points[i], size, cell);
    if (placement == Placement::kTooFar) return PointTooFar(i, points[i], size);
    if (placement == Placement::kNotFinite) {
      ++dropped;
      continue;
    }
    voxel_of_point_[i] = index_.Insert(cell);
    if (voxel_of_point_[i] == std::ssize(first_point_)) first_point_.push_back(i);
  }
  return Quantized{index_.cells(), first_point_, voxel_of_point_, dropped};
}

std::vector<int32_t> Quantized::Labels(std::span<const int32_t> labels, int32_t ignore) const {
  std::vector<int32_t> agreed = FirstRows(labels, 1);
  for (size_t i = 0; i < voxel_of_point.size(); ++i) {
    const int32_t voxel = voxel_of_point[i];
    if (voxel != kNoRow && agreed[voxel] != labels[i]) agreed[voxel] = ignore;
  }
  return agreed;
}

template <typename T>
std::vector<T> Quantized::FirstRows(std::span<const T> rows, int64_t columns) const {
  std::vector<T> firsts(cells.size() * columns);
  for (size_t voxel = 0; voxel < cells.size(); ++voxel) {
    std::copy_n(rows.data() + first_point[voxel] * columns, columns,
                firsts.data() + voxel * columns);
  }
  return firsts;
}

template <typename T>
std::vector<T> Quantized::MeanRows(std::span<const T> rows, int64_t columns) const {
  std::vector<double> sums(cells.size() * columns);
  std::vector<int32_t> counts(cells.size());
  for (size_t i = 0; i < voxel_of_point.size(); ++i) {
    const int32_t voxel = voxel_of_point[i];
    if (voxel == kNoRow) continue;
    ++counts[voxel];
    for (int64_t c = 0; c < columns; ++c) sums[voxel * columns + c] += rows[i * columns + c];
  }
  std::vector<T> means(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) means[i] = sums[i] / counts[i / columns];
  return means;
}

absl::Status VoxelBatch::Append(std::span<const std::array<int32_t, 3>> cells,
                                std::span<const float> sample_features,
                                std::span<const int32_t> sample_labels) {
  if (sample_features.size() != cells.size() * channels ||
      sample_labels.size() != (labelled ? cells.size() : 0)) {
    return BadInput("sample ", samples, " has ", cells.size(), " cells, but ",
                    sample_features.size(), " values in rows of ", channels, " and ",
                    sample_labels.size(), " labels");
  }
  for (const auto& [x, y, z] : cells) coordinates.push_back({samples, x, y, z});
  features.insert(features.end(), sample_features.begin(), sample_features.end());
  labels.insert(labels.end(), sample_labels.begin(), sample_labels.end());
  ++samples;
  return absl::OkStatus();
}

template absl::StatusOr<Quantized> Quantizer::Quantize(const Points<float>&, std::array<double, 3>);
template absl::StatusOr<Quantized> Quantizer::Quantize(const Points<double>&,
                                                       std::array<double, 3>);
template std::vector<float> Quantized::FirstRows(std::span<const float>, int64_t) const;
template std::vector<double> Quantized::FirstRows(std::span<const double>, int64_t) const;
template std::vector<float> Quantized::MeanRows(std::span<const float>, int64_t) const;
template std::vector<double> Quantized::MeanRows(std::span<const double>, int64_t) const;

}  // namespace shardline
