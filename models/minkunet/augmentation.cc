#include "models/minkunet/augmentation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/cell_index.h"

namespace shardline::minkunet {
namespace {

using std::numbers::pi;
using Vector = std::array<double, 3>;
using Node = std::array<int32_t, 3>;

bool Chance(Random& random, double probability) { return random.Signed() < 2 * probability - 1; }

// Box and Muller's method.
double Normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log((1 - double{random.Signed()}) / 2));
  return radius * std::cos(pi * random.Signed());
}

// White noise of unit variance on an endless grid, blurred twice by a box of three nodes along each
// axis. A node's noise follows from its place, so only the nodes near points are ever worked out.
class SmoothNoise {
 public:
  explicit SmoothNoise(uint64_t key) : key_(Mix(key)) {}

  const Vector& At(const Node& node) {
    const int32_t row = index_.Insert(node);
    if (row == std::ssize(values_)) values_.push_back(Blur(node));
    return values_[row];
  }

 private:
  // The noise is uniform, which is far cheaper than normal and much the same once it is blurred.
  Vector Blur(const Node& node) const {
    constexpr std::array<int64_t, 5> kTaps = {1, 2, 3, 2, 1};
    constexpr int kBits = 21;
    constexpr int64_t kMask = (1 << kBits) - 1;
    std::array<int64_t, 3> sums = {};
    for (int x = 0; x < 5; ++x) {
      for (int y = 0; y < 5; ++y) {
        const uint64_t line = Mix(key_ + (int64_t{node[0] + x} << 32) + node[1] + y);
        for (int z = 0; z < 5; ++z) {
          const uint64_t bits = Mix(line + node[2] + z);
          const int64_t weight = kTaps[x] * kTaps[y] * kTaps[z];
          for (int axis = 0; axis < 3; ++axis)
            sums[axis] += weight * (bits >> kBits * axis & kMask);
        }
      }
    }
    Vector value;
    for (int axis = 0; axis < 3; ++axis) {
      value[axis] = (sums[axis] / (9.0 * 9 * 9 * kMask) - 0.5) * std::sqrt(12);
    }
    return value;
  }

  uint64_t key_;
  CellIndex<3> index_;
  std::vector<Vector> values_;
};

void Rotate(Vector& point, int axis, double cosine, double sine) {
  double& a = point[(axis + 1) % 3];
  double& b = point[(axis + 2) % 3];
  std::tie(a, b) = std::pair(cosine * a - sine * b, sine * a + cosine * b);
}

void StretchContrast(std::span<float> colors, float blend) {
  for (size_t channel = 0; channel < 3; ++channel) {
    float low = 255;
    float high = 0;
    for (size_t i = channel; i < colors.size(); i += 3) {
      low = std::min(low, colors[i]);
      high = std::max(high, colors[i]);
    }
    for (size_t i = channel; low < high && i < colors.size(); i += 3) {
      colors[i] = std::lerp(colors[i], (colors[i] - low) * 255 / (high - low), blend);
    }
  }
}

}  // namespace

void DistortElastically(std::span<double> positions, double spacing, double magnitude,
                        uint64_t key) {
  SmoothNoise noise(key);
  for (size_t i = 0; i < positions.size(); i += 3) {
    const std::span<double> point = positions.subspan(i, 3);
    // A point that is too far out for the grid is left for the voxelizer to report.
    if (!std::ranges::all_of(point, [&](double p) { return std::abs(p / spacing) < 0x1p30; }))
      continue;
    Node base;
    Vector within;
    for (int axis = 0; axis < 3; ++axis) {
      base[axis] = static_cast<int32_t>(std::floor(point[axis] / spacing));
      within[axis] = point[axis] / spacing - base[axis];
    }
    for (int corner = 0; corner < 8; ++corner) {
      Node node = base;
      double weight = magnitude;
      for (int axis = 0; axis < 3; ++axis) {
        const int far = corner >> axis & 1;
        node[axis] += far;
        weight *= far == 1 ? within[axis] : 1 - within[axis];
      }
      const Vector& value = noise.At(node);
      for (int axis = 0; axis < 3; ++axis) point[axis] += weight * value[axis];
    }
  }
}

void MoveRigidly(std::span<double> positions, std::span<const double, 3> centre, Random& random) {
  const Vector angles = {random.Signed() * pi / 64, random.Signed() * pi / 64,
                         random.Signed() * pi};
  Vector cosines, sines, scales;
  std::ranges::transform(angles, cosines.begin(), [](double angle) { return std::cos(angle); });
  std::ranges::transform(angles, sines.begin(), [](double angle) { return std::sin(angle); });
  scales.fill(1 + 0.1 * random.Signed());
  if (Chance(random, 0.95)) {
    for (int axis : {0, 1}) scales[axis] *= Chance(random, 0.5) ? -1 : 1;
  }
  for (size_t i = 0; i < positions.size(); i += 3) {
    Vector point;
    for (int axis = 0; axis < 3; ++axis) point[axis] = positions[i + axis] - centre[axis];
    for (int axis = 0; axis < 3; ++axis) Rotate(point, axis, cosines[axis], sines[axis]);
    for (int axis = 0; axis < 3; ++axis)
      positions[i + axis] = centre[axis] + point[axis] * scales[axis];
  }
}

void AugmentPositions(std::span<double> positions, std::span<const double, 3> centre,
                      Random& random) {
  if (Chance(random, 0.95)) {
    DistortElastically(positions, 0.2, 0.4, random.Next());
    DistortElastically(positions, 0.8, 1.6, random.Next());
  }
  MoveRigidly(positions, centre, random);
}

void JitterColors(std::span<float> colors, Random& random) {
  if (Chance(random, 0.2)) StretchContrast(colors, (random.Signed() + 1) / 2);
  if (Chance(random, 0.95)) {
    const std::array<float, 3> shifts = {random.Signed(), random.Signed(), random.Signed()};
    for (size_t i = 0; i < colors.size(); ++i) colors[i] += 25.5f * shifts[i % 3];
  }
  if (Chance(random, 0.95)) {
    for (float& color : colors) color += 12.75 * Normal(random);
  }
  for (float& color : colors) color = std::clamp(color, 0.f, 255.f);
}

Thinning::Thinning(Random& random) {
  if (Chance(random, 0.2)) key_ = random.Next();
}

bool Thinning::Keeps(const std::array<int32_t, 3>& cell) const {
  return !key_ || Key(*key_, cell[0], cell[1], cell[2]) % 5 != 0;
}

}  // namespace shardline::minkunet
