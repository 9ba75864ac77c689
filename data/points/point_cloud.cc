#include "data/points/point_cloud.h"

#include <algorithm>
#include <cmath>

namespace shardline {

bool PointCloud::IsFinite(int64_t point) const {
  const double* position = &positions[3 * point];
  return std::all_of(position, position + 3, [](double value) { return std::isfinite(value); });
}

const PointCloud::Attribute* PointCloud::Find(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::array<double, 6> PointCloud::Bounds() const {
  std::array<double, 6> bounds = {HUGE_VAL, HUGE_VAL, HUGE_VAL, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL};
  for (int64_t point = 0; point < size(); ++point) {
    if (!IsFinite(point)) continue;
    for (int axis = 0; axis < 3; ++axis) {
      bounds[axis] = std::min(bounds[axis], positions[3 * point + axis]);
      bounds[axis + 3] = std::max(bounds[axis + 3], positions[3 * point + axis]);
    }
  }
  return bounds[0] <= bounds[3] ? bounds : std::array<double, 6>{};
}

std::vector<std::string> PointCloud::ColumnNames() const {
  std::vector<std::string> names = {"x", "y", "z"};
  for (const Attribute& attribute : attributes) names.push_back(attribute.name);
  if (!colors.empty()) names.insert(names.end(), {"red", "green", "blue"});
  return names;
}

template <typename T>
std::vector<T> PointCloud::Matrix() const {
  std::vector<T> matrix(size() * ColumnNames().size());
  T* next = matrix.data();
  for (int64_t point = 0; point < size(); ++point) {
    next = std::copy_n(&positions[3 * point], 3, next);
    for (const Attribute& attribute : attributes) *next++ = attribute.values[point];
    if (!colors.empty()) next = std::copy_n(&colors[3 * point], 3, next);
  }
  return matrix;
}

template std::vector<float> PointCloud::Matrix() const;
template std::vector<double> PointCloud::Matrix() const;

}  // namespace shardline
