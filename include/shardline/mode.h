#pragma once

namespace shardline {

// The ways in which trainers share weights. See docs/training.md.
enum class Mode { kAsync, kStale, kSync, kGeo, kAllReduce, kHybrid };

}  // namespace shardline
