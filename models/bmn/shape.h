#pragma once

#include "ops/boundary_matching/boundary_matching.h"

namespace shardline::bmn {

// Of the first layers. The features' channels are a multiple of it.
inline constexpr int kGroups = 4;

struct NetworkShape {
  int channels = 400;
  MatchingShape matching;
};

}  // namespace shardline::bmn
