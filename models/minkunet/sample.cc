#include "models/minkunet/sample.h"

#include <algorithm>
#include <cmath>
#include <tuple>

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
struct Scene {
  const PointCloud& cloud;
  Position centre = MedianPoint(cloud);
  std::vector<double> positions = cloud.positions;
  std::vector<float> colors = {cloud.colors.begin(), cloud.colors.end()};
};

absl::StatusOr<std::vector<float>> PointFeatures(const Sampling& sampling, const Scene& scene) {
  const Features& wanted = sampling.features;
  const int64_t points = scene.cloud.size();
  const PointCloud::Attribute* intensity = scene.cloud.Find("intensity");
  if (points > 0 && wanted.color && scene.colors.empty())
    return BadInput("it has no colours; see --features");
  if (points > 0 && wanted.intensity && intensity == nullptr)
    return BadInput("it has no intensity; see --features");
  std::vector<float> rows;
  rows.reserve(points * wanted.channels());
  for (int64_t point = 0; point < points; ++point) {
    for (int channel = 0; wanted.color && channel < 3; ++channel) {
      rows.push_back(scene.colors[3 * point + channel] / 255 - (sampling.center_colors ? 0.5f : 0));
    }
    if (wanted.geometry) {
      const auto along = [&](int axis) {
        return (scene.positions[3 * point + axis] - scene.centre[axis]) / sampling.voxel_size;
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

absl::StatusOr<Sample> PlacePoints(const Sampling& sampling, const Scene& scene,
                                   const Thinning& thinning) {
  ASSIGN_OR_RETURN(const std::vector<float> features, PointFeatures(sampling, scene));
  const double size = sampling.voxel_size;
  const int64_t channels = sampling.features.channels();
  RETURN_IF_ERROR(Points<double>{scene.positions}.Validate());
  RETURN_IF_ERROR(ValidateVoxelSize<double>({size, size, size}));
  Sample sample;
  sample.row_of_point.assign(scene.cloud.size(), kNoRow);
  for (int64_t point = 0; point < scene.cloud.size(); ++point) {
    Cell cell;
    const Placement placement = Place(&scene.positions[3 * point], {size, size, size}, cell);
    if (placement == Placement::kNotFinite) continue;
    if (placement == Placement::kTooFar || !InRange({0, cell[0], cell[1], cell[2]})) {
      return BadInput("a point is out of range: it is over 2^30 voxels of ", size,
                      " from the origin");
    }
    if (!thinning.Keeps(cell)) continue;
    sample.row_of_point[point] = static_cast<int32_t>(sample.cells.size());
    sample.cells.push_back(cell);
    const auto own = features.begin() + point * channels;
    sample.features.insert(sample.features.end(), own, own + channels);
  }
  return sample;
}

// Morton's order, in blocks of 2^21 cells a side, which may interleave without harm.
uint64_t PlaceOnCurve(const Cell& cell) {
  uint64_t key = 0;
  for (int bit = 20; bit >= 0; --bit) {
    for (int32_t place : cell) key = key << 1 | (place >> bit & 1);
  }
  return key;
}

// The distinct cells of some points, along the curve.
struct Voxels {
  explicit Voxels(std::span<const Cell> of_points) : voxel_of_point(of_points.size()) {
    std::vector<std::tuple<uint64_t, Cell, int32_t>> sorted;
    sorted.reserve(of_points.size());
    for (const Cell& cell : of_points) sorted.emplace_back(PlaceOnCurve(cell), cell, sorted.size());
    std::ranges::sort(sorted);
    for (const auto& [key, cell, point] : sorted) {
      if (cells.empty() || cells.back() != cell) {
        cells.push_back(cell);
        first_point.push_back(point);
      }
      voxel_of_point[point] = static_cast<int32_t>(cells.size()) - 1;
    }
  }

  Quantized view() const { return {cells, first_point, voxel_of_point}; }

  std::vector<Cell> cells;
  std::vector<int32_t> first_point;
  std::vector<int32_t> voxel_of_point;
};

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
  Scene scene{cloud};
  if (augment) {
    AugmentPositions(scene.positions, scene.centre, random);
    if (features.color) JitterColors(scene.colors, random);
  }
  ASSIGN_OR_RETURN(Sample sample,
                   PlacePoints(*this, scene, augment ? Thinning(random) : Thinning()));
  for (size_t point = 0; point < targets.size(); ++point) {
    if (sample.row_of_point[point] != kNoRow) sample.targets.push_back(targets[point]);
  }
  return sample;
}

absl::StatusOr<Sample> Sampling::ForInference(const PointCloud& cloud) const {
  return PlacePoints(*this, Scene{cloud}, Thinning());
}

Sample MergeForTraining(const Sample& points, int64_t channels) {
  const Voxels voxels(points.cells);
  return {voxels.cells, voxels.view().FirstRows<float>(points.features, channels),
          voxels.view().Labels(points.targets, kIgnored)};
}

Sample MergeForInference(const Sample& points, int64_t channels) {
  const Voxels voxels(points.cells);
  Sample sample{voxels.cells,
                voxels.view().MeanRows<float>(points.features, channels),
                {},
                points.row_of_point};
  for (int32_t& row : sample.row_of_point) {
    if (row != kNoRow) row = voxels.voxel_of_point[row];
  }
  return sample;
}

}  // namespace shardline::minkunet
