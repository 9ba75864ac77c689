#include "models/psenet/polygon.h"

#include <algorithm>
#include <cmath>
#include <memory>

#define GEOS_USE_ONLY_R_API
#include "geos_c.h"

namespace shardline::psenet {
namespace {

constexpr double kMaxShrink = 20;
constexpr int kSegmentsPerQuarterCircle = 8;

GEOSContextHandle_t Context() {
  thread_local const std::unique_ptr<GEOSContextHandle_HS, decltype(&GEOS_finish_r)> context(
      GEOS_init_r(), GEOS_finish_r);
  return context.get();
}

struct Destroy {
  void operator()(GEOSGeometry* geometry) const { GEOSGeom_destroy_r(Context(), geometry); }
};
// Null where GEOS has failed, which counts as empty.
using Geometry = std::unique_ptr<GEOSGeometry, Destroy>;

Geometry ToGeometry(Polygon polygon) {
  if (polygon.size() < 3) return nullptr;
  GEOSCoordSequence* ring = GEOSCoordSeq_create_r(Context(), polygon.size() + 1, 2);
  for (size_t i = 0; i <= polygon.size(); ++i) {
    const auto [x, y] = polygon[i % polygon.size()];
    GEOSCoordSeq_setXY_r(Context(), ring, i, x, y);
  }
  const Geometry raw(GEOSGeom_createPolygon_r(
      Context(), GEOSGeom_createLinearRing_r(Context(), ring), nullptr, 0));
  return Geometry(GEOSMakeValid_r(Context(), raw.get()));
}

double AreaOf(const Geometry& geometry) {
  double area = 0;
  if (geometry != nullptr) GEOSArea_r(Context(), geometry.get(), &area);
  return area;
}

std::vector<Point> RoundedOutlineOfFirstPart(const Geometry& geometry) {
  if (AreaOf(geometry) == 0) return {};
  const GEOSCoordSequence* ring = GEOSGeom_getCoordSeq_r(
      Context(),
      GEOSGetExteriorRing_r(Context(), GEOSGetGeometryN_r(Context(), geometry.get(), 0)));
  unsigned size = 0;
  GEOSCoordSeq_getSize_r(Context(), ring, &size);
  std::vector<Point> outline(size - 1);
  for (size_t i = 0; i < outline.size(); ++i) {
    double x = 0, y = 0;
    GEOSCoordSeq_getXY_r(Context(), ring, i, &x, &y);
    outline[i] = {std::round(x), std::round(y)};
  }
  return outline;
}

}  // namespace

double Area(Polygon polygon) { return AreaOf(ToGeometry(polygon)); }

double OverlapArea(Polygon a, Polygon b) {
  for (int axis : {0, 1}) {
    const auto along = [axis](const Point& point) { return point[axis]; };
    const auto [a_low, a_high] = std::ranges::minmax(a, {}, along);
    const auto [b_low, b_high] = std::ranges::minmax(b, {}, along);
    if (a_high[axis] <= b_low[axis] || b_high[axis] <= a_low[axis]) return 0;
  }
  const Geometry first = ToGeometry(a);
  const Geometry second = ToGeometry(b);
  if (first == nullptr || second == nullptr) return 0;
  return AreaOf(Geometry(GEOSIntersection_r(Context(), first.get(), second.get())));
}

std::vector<Point> Shrink(Polygon polygon, double ratio) {
  std::vector<Point> kernel;
  if (const Geometry whole = ToGeometry(polygon)) {
    double perimeter = 0;
    GEOSLength_r(Context(), whole.get(), &perimeter);
    const double offset =
        std::floor(AreaOf(whole) * (1 - ratio * ratio) / (perimeter + 0.001) + 0.5);
    kernel = RoundedOutlineOfFirstPart(Geometry(GEOSBuffer_r(
        Context(), whole.get(), -std::min(offset, kMaxShrink), kSegmentsPerQuarterCircle)));
  }
  return Area(kernel) > 0 ? kernel : std::vector(polygon.begin(), polygon.end());
}

}  // namespace shardline::psenet
