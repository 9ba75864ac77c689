#include "data/points/demo.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "common/random.h"

namespace shardline {
namespace {

using Position = std::array<double, 3>;
using std::numbers::pi;

enum Label { kFloor, kWall, kBox, kBall, kPole };

// In metres.
constexpr double kHalfWidth = 0.7;
constexpr double kWallHeight = 0.6;
constexpr double kPointsPerSquareMetre = 1200;

// Scatters points over a surface of this `area`. `place(u, v)` maps [-1, 1)² onto it.
template <typename Place>
void AddSurface(Label label, double area, Place place, Random& random, PointCloud& cloud) {
  std::array<double, 3> color;
  for (int channel = 0; channel < 3; ++channel) {
    color[channel] = (((label + 1) >> channel & 1) == 1 ? 170 : 85) + 50 * random.Signed();
  }
  for (int i = 0; i < area * kPointsPerSquareMetre; ++i) {
    const double u = random.Signed();
    for (double along : place(u, random.Signed()))
      cloud.positions.push_back(static_cast<float>(along));
    for (double value : color) cloud.colors.push_back(value + 25 * random.Signed());
    cloud.labels.push_back(label);
  }
}

}  // namespace

PointCloud GenerateRoom(uint64_t key) {
  Random random(key);
  PointCloud cloud{.format = "generated"};
  const auto add = [&](Label label, double area, auto place) {
    AddSurface(label, area, place, random, cloud);
  };
  constexpr double kW = kHalfWidth;
  const auto height = [](double v, double top) { return (v + 1) / 2 * top; };
  add(kFloor, 4 * kW * kW, [](double u, double v) { return Position{kW * u, kW * v, 0}; });
  add(kWall, 2 * kW * kWallHeight,
      [&](double u, double v) { return Position{kW * u, kW, height(v, kWallHeight)}; });
  add(kWall, 2 * kW * kWallHeight,
      [&](double u, double v) { return Position{kW, kW * u, height(v, kWallHeight)}; });

  std::array<Label, 4> things = {kBox, kBall, kPole, kPole};
  random.Shuffle<Label>(things);
  for (int quarter = 0; quarter < 4; ++quarter) {
    const double x = kW * (quarter % 2 - 0.55 + 0.1 * random.Signed());
    const double y = kW * ((quarter >> 1) - 0.55 + 0.1 * random.Signed());
    const double r = kW * (0.25 + 0.05 * random.Signed());
    if (things[quarter] == kBox) {
      add(kBox, 4 * r * r,
          [&](double u, double v) { return Position{x + r * u, y + r * v, 2 * r}; });
      for (double side : {-r, r}) {
        add(kBox, 4 * r * r,
            [&](double u, double v) { return Position{x + side, y + r * u, r + r * v}; });
        add(kBox, 4 * r * r,
            [&](double u, double v) { return Position{x + r * u, y + side, r + r * v}; });
      }
    } else if (things[quarter] == kBall) {
      add(kBall, 4 * pi * r * r, [&](double u, double v) {
        const double ring = r * std::sqrt(1 - v * v);
        return Position{x + ring * std::cos(pi * u), y + ring * std::sin(pi * u), r + r * v};
      });
    } else {
      add(kPole, 2 * pi * r * r, [&](double u, double v) {
        return Position{x + r / 5 * std::cos(pi * u), y + r / 5 * std::sin(pi * u),
                        height(v, 5 * r)};
      });
    }
  }
  return cloud;
}

}  // namespace shardline
