#include "models/minkunet/sample.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_split.h"
#include "common/random.h"
#include "common/status.h"
#include "models/minkunet/augmentation.h"
#include "models/minkunet/classes.h"
#include "ops/sparse/site.h"
#include "ops/voxelize/quantize.h"

namespace shardline::minkunet {
namespace {

using Cell = std::array<int32_t, 3>;
using Position = std::array<double, 3>;

// In voxels: they bring a street scan's heights and distances to about 1.
constexpr double kHeightUnit = 32;
constexpr double kDistanceUnit = 256;

Position MedianPoint(const PointCloud& cloud) {
  Position median = {};
  std::vector<double> values;
  for (int axis = 0; axis < 3; ++axis) {
    values.clear();
    for (int64_t point = 0; point < cloud.size(); ++point) {
      if (cloud.IsFinite(point)) values.push_back(cloud.positions[3 * point + axis]);
    }
    if (values.empty()) break;
    std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
    median[axis] = values[values.size() / 2];
  }
  return median;
}

// A scan as it is to be voxelized.
struct View {
  const PointCloud& cloud;
  Position centre = MedianPoint(cloud);
  std::vector<double> positions = cloud.positions;
  std::vector<float> colors = {cloud.colors.begin(), cloud.colors.end()};
};

absl::StatusOr<std::vector<float>> PointFeatures(const Sampling& sampling, const View& view) {
  const Features& wanted = sampling.features;
  const int64_t points = view.cloud.size();
  const PointCloud::Attribute* intensity = view.cloud.Find("intensity");
  if (points > 0 && wanted.color && view.colors.empty())
    return BadInput("it has no colours; see --features");
  if (points > 0 && wanted.intensity && intensity == nullptr)
    return BadInput("it has no intensity; see --features");
  std::vector<float> rows;
  rows.reserve(points * wanted.channels());
  for (int64_t point = 0; point < points; ++point) {
    for (int channel = 0; wanted.color && channel < 3; ++channel) {
      rows.push_back(view.colors[3 * point + channel] / 255 - (sampling.center_colors ? 0.5f : 0));
    }
    if (wanted.geometry) {
      const auto along = [&](int axis) {
        return (view.positions[3 * point + axis] - view.centre[axis]) / sampling.voxel_size;
      };
      rows.push_back(1);
      rows.push_back(along(2) / kHeightUnit);
      rows.push_back(std::hypot(along(0), along(1)) / kDistanceUnit);
    }
    if (wanted.intensity) {
      const float value = intensity->values[point];
      rows.push_back(std::isfinite(value) ? value : 0);
    }
  }
  return rows;
}

absl::StatusOr<Quantized> Voxelize(const View& view, double size, Quantizer& quantizer) {
  ASSIGN_OR_RETURN(Quantized voxels,
                   quantizer.Quantize<double>({view.positions}, {size, size, size}));
  for (const Cell& cell : voxels.cells) {
    for (int64_t place : cell) {
      if (std::abs(place) <= kMaxCoordinate) continue;
      return BadInput("a point is out of range: it is over 2^30 voxels of ", size,
                      " from the origin");
    }
  }
  return voxels;
}

// Morton's order, in blocks of 2^21 cells a side, which may interleave without harm.
void SortAlongCurve(std::span<const Cell> cells, std::vector<int32_t>& rows) {
  std::vector<std::pair<uint64_t, int32_t>> keyed;
  keyed.reserve(rows.size());
  for (int32_t row : rows) {
    uint64_t key = 0;
    for (int bit = 20; bit >= 0; --bit) {
      for (int32_t place : cells[row]) key = key << 1 | (place >> bit & 1);
    }
    keyed.emplace_back(key, row);
  }
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, rows.begin(), [](const auto& entry) { return entry.second; });
}

Sample Gather(std::span<const Cell> cells, std::span<const float> features, int64_t channels,
              std::span<const int32_t> rows) {
  Sample sample;
  for (int32_t row : rows) {
    sample.cells.push_back(cells[row]);
    const std::span<const float> own = features.subspan(row * channels, channels);
    sample.features.insert(sample.features.end(), own.begin(), own.end());
  }
  return sample;
}

std::vector<int32_t> AllRows(size_t count) {
  std::vector<int32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

}  // namespace

absl::StatusOr<Features> Features::Parse(std::string_view names) {
  Features features;
  for (std::string_view name : absl::StrSplit(names, ',')) {
    if (name == "color") {
      features.color = true;
    } else if (name == "geometry") {
      features.geometry = true;
    } else if (name == "intensity") {
      features.intensity = true;
    } else {
      return BadInput("--features: expected color, geometry or intensity, not '", name, "'");
    }
  }
  return features;
}

absl::StatusOr<Sample> Sampling::ForTraining(const PointCloud& cloud,
                                             std::span<const int32_t> targets, uint64_t key) const {
  Random random(key);
  View view{cloud};
  if (augment) {
    AugmentPositions(view.positions, view.centre, random);
    if (features.color) JitterColors(view.colors, random);
  }
  ASSIGN_OR_RETURN(const std::vector<float> by_point, PointFeatures(*this, view));
  Quantizer quantizer;
  ASSIGN_OR_RETURN(const Quantized voxels, Voxelize(view, voxel_size, quantizer));
  std::vector<int32_t> rows =
      augment ? KeepRows(voxels.cells.size(), random) : AllRows(voxels.cells.size());
  SortAlongCurve(voxels.cells, rows);
  const int64_t channels = features.channels();
  Sample sample = Gather(voxels.cells, voxels.FirstRows<float>(by_point, channels), channels, rows);
  const std::vector<int32_t> agreed = voxels.Labels(targets, kIgnored);
  for (int32_t row : rows) sample.targets.push_back(agreed[row]);
  return sample;
}

absl::StatusOr<Sample> Sampling::ForInference(const PointCloud& cloud) const {
  const View view{cloud};
  ASSIGN_OR_RETURN(const std::vector<float> by_point, PointFeatures(*this, view));
  Quantizer quantizer;
  ASSIGN_OR_RETURN(const Quantized voxels, Voxelize(view, voxel_size, quantizer));
  std::vector<int32_t> rows = AllRows(voxels.cells.size());
  SortAlongCurve(voxels.cells, rows);
  const int64_t channels = features.channels();
  Sample sample = Gather(voxels.cells, voxels.MeanRows<float>(by_point, channels), channels, rows);
  std::vector<int32_t> place_of_row(rows.size());
  for (int32_t place = 0; place < std::ssize(rows); ++place) place_of_row[rows[place]] = place;
  for (int32_t row : voxels.voxel_of_point) {
    sample.cell_of_point.push_back(row == kNoRow ? kNoRow : place_of_row[row]);
  }
  return sample;
}

}  // namespace shardline::minkunet
