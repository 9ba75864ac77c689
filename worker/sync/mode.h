#pragma once

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "cluster/cluster.h"
#include "shardline/distribute_options.h"

namespace shardline {

// In the order of Mode.
inline constexpr std::array<std::string_view, 6> kModeNames = {"async", "stale",     "sync",
                                                               "geo",   "allreduce", "hybrid"};

constexpr std::string_view ModeName(Mode mode) { return kModeNames[static_cast<int>(mode)]; }

// Whether all trainers take each step together.
constexpr bool IsLockstep(Mode mode) {
  return mode == Mode::kSync || mode == Mode::kAllReduce || mode == Mode::kHybrid;
}

// Whether the trainers sum their dense gradients among themselves.
constexpr bool IsReplicated(Mode mode) { return mode == Mode::kAllReduce || mode == Mode::kHybrid; }

// Whether a step changes the dense weights in the model's own tensors, and pservers have none.
inline bool KeepsWeightsInPlace(Mode mode, const Cluster& cluster,
                                const DistributeOptions& options) {
  return IsReplicated(mode) || (cluster.alone() && mode != Mode::kGeo && options.merge_steps == 1);
}

// That of a job that names none.
Mode DefaultMode(const Cluster& cluster);

// Fails if the job lacks the pservers that `mode` needs. `setting` is what the caller calls a mode.
absl::Status CheckMode(Mode mode, const Cluster& cluster, std::string_view setting);

}  // namespace shardline
