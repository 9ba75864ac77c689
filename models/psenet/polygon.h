// Plane geometry, by GEOS. A polygon may run either way round, and may cross itself.
#pragma once

#include <array>
#include <span>
#include <vector>

namespace shardline::psenet {

using Point = std::array<double, 2>;
using Polygon = std::span<const Point>;

double Area(Polygon polygon);
double OverlapArea(Polygon a, Polygon b);

// The kernel of a polygon in whole pixels: its edges moved inward by area·(1 − ratio²) / perimeter,
// and at most 20 pixels. The polygon itself, if that leaves nothing.
std::vector<Point> Shrink(Polygon polygon, double ratio);

}  // namespace shardline::psenet
