// The augmentations of the ScanNet recipe of MinkUNet's authors. Distances are in metres.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/random.h"

namespace shardline::minkunet {

// All take rows of x, y, z or of red, green, blue. Points that are not finite stay so.

// Displaces points by smooth noise, whose grid has this `spacing`.
void DistortElastically(std::span<double> positions, double spacing, double magnitude,
                        uint64_t key);

// Turns the points about `centre`, freely about z and a little about x and y; scales them; and
// perhaps mirrors x or y.
void MoveRigidly(std::span<double> positions, std::span<const double, 3> centre, Random& random);

// Perhaps stretches the contrast, shifts each channel and adds noise. Colours run from 0 to 255.
void JitterColors(std::span<float> colors, Random& random);

// Both geometric steps, with the recipe's settings.
void AugmentPositions(std::span<double> positions, std::span<const double, 3> centre,
                      Random& random);

// Which voxels to keep: usually all, and sometimes a random four fifths. It goes by the cell, so it
// can be asked for each point before the points are merged.
class Thinning {
 public:
  // Keeps all.
  Thinning() = default;
  explicit Thinning(Random& random);

  bool Keeps(const std::array<int32_t, 3>& cell) const;

 private:
  std::optional<uint64_t> key_;
};

}  // namespace shardline::minkunet
