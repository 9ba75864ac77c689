// The ways in which trainers share weights. See docs/training.md.
#pragma once

#include <array>
#include <string_view>

namespace shardline {

enum class Mode { kAsync, kStale, kSync, kGeo, kAllReduce, kHybrid };

// In the order of Mode.
inline constexpr std::array<std::string_view, 6> kModeNames = {"async", "stale",     "sync",
                                                               "geo",   "allreduce", "hybrid"};

constexpr std::string_view ModeName(Mode mode) { return kModeNames[static_cast<int>(mode)]; }

// Whether all trainers take each step together.
constexpr bool IsLockstep(Mode mode) {
  return mode == Mode::kSync || mode == Mode::kAllReduce || mode == Mode::kHybrid;
}

}  // namespace shardline
