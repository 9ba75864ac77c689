// The places of a sparse tensor's rows, and the rules for one of them, on either device.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "shardline/window.h"

namespace shardline {

// Sample, x, y, z.
using Site = std::array<int32_t, 4>;

// Such as "(1, 2, 3)".
std::string ToText(std::span<const int32_t> values);

// Coordinates lie within this distance of 0, so that adding an offset cannot overflow.
inline constexpr int32_t kMaxCoordinate = 1 << 30;

constexpr bool InRange(const Site& site) {
  for (int axis = 1; axis < 4; ++axis) {
    if (site[axis] < -kMaxCoordinate || site[axis] > kMaxCoordinate) return false;
  }
  return true;
}

absl::Status OutOfRange(const Site& site);
absl::Status TooManySites();

// site * scale + offset, which must fit in 32 bits.
constexpr Site Shift(const Site& site, const Triple& scale, const Triple& offset) {
  return {site[0], site[1] * scale[0] + offset[0], site[2] * scale[1] + offset[1],
          site[3] * scale[2] + offset[2]};
}

// The places that a kernel covers, relative to its output site. x varies fastest.
struct Offsets {
  constexpr int32_t count() const { return size[0] * size[1] * size[2]; }

  constexpr Triple operator[](int32_t k) const {
    return {first[0] + k % size[0] * step[0], first[1] + k / size[0] % size[1] * step[1],
            first[2] + k / size[0] / size[1] * step[2]};
  }

  // Whether offset count() - 1 - k is the opposite of offset k.
  bool symmetric() const { return (*this)[count() - 1] == Triple{-first[0], -first[1], -first[2]}; }

  Triple size = {1, 1, 1};
  Triple step = {1, 1, 1};
  Triple first = {0, 0, 0};
};

// Where the sites that a caller gives may lie.
struct Lattice {
  constexpr bool Admits(const Site& site) const {
    return site[0] >= 0 && IsAligned(site) && IsInside(site) && InRange(site);
  }

  constexpr bool IsAligned(const Site& site) const {
    return site[1] % stride[0] == 0 && site[2] % stride[1] == 0 && site[3] % stride[2] == 0;
  }

  constexpr bool IsInside(const Site& site) const {
    for (int axis = 0; bounded && axis < 3; ++axis) {
      if (site[axis + 1] < 0 || site[axis + 1] >= shape[axis]) return false;
    }
    return true;
  }

  // The error for a site that is not admitted, or else occurs twice.
  absl::Status Refuse(const Site& site) const;

  // Positive.
  Triple stride = {1, 1, 1};
  // If so, the grid begins at 0 and has this shape.
  bool bounded = false;
  Triple shape = {0, 0, 0};
};

// How a layer's output sites follow from its input sites: each gives at most one for each offset.
struct SiteRule {
  enum class Kind {
    // The multiple of `stride` at or below the site.
    kRound,
    // The site plus the offset.
    kSpread,
    // The site that reads it at the offset, if `stride` and `shape` leave one.
    kReader,
    // The site times `stride` plus the offset, if that is within `shape`.
    kWriter,
  };

  // Turns `site` into the one that it gives, or returns false.
  constexpr bool Apply(const Triple& offset, Site& site) const {
    for (int axis = 0; axis < 3; ++axis) {
      int32_t& place = site[axis + 1];
      if (kind == Kind::kRound) {
        const int32_t rest = place % stride[axis];
        place -= rest < 0 ? rest + stride[axis] : rest;
      } else if (kind == Kind::kSpread) {
        place += offset[axis];
      } else if (kind == Kind::kWriter) {
        place = place * stride[axis] + offset[axis];
        if (place < 0 || place >= shape[axis]) return false;
      } else {
        const int32_t scaled = place - offset[axis];
        place = scaled / stride[axis];
        if (scaled < 0 || scaled % stride[axis] != 0 || place >= shape[axis]) return false;
      }
    }
    return true;
  }

  Kind kind = Kind::kRound;
  Offsets offsets;
  Triple stride = {1, 1, 1};
  Triple shape = {0, 0, 0};
};

}  // namespace shardline
