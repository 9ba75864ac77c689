// The phases of a training run, for Client::BeginPhase. Phase 0 is the set-up.
#pragma once

#include <cstdint>

#include "rpc/shard.h"

namespace shardline {

// Only a step in lockstep has all-gathers.
constexpr int64_t PhaseOfStep(int64_t step) { return kStartPhase + 1 + 2 * step; }
constexpr int64_t PhaseOfPauseAfter(int64_t step) { return PhaseOfStep(step) + 1; }

}  // namespace shardline
