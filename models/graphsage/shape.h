#pragma once

#include <cstdint>

namespace shardline::graphsage {

// How a node sums up its sampled in-neighbours.
enum class Aggregator { kMean, kMeanPool, kMaxPool, kLstm };

struct NetworkShape {
  Aggregator aggregator = Aggregator::kMean;
  int64_t inputs = 0;
  // Of each half of a layer's output.
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t classes = 0;
  // A node may be of several classes, so each logit stands alone.
  bool multi_label = false;
};

}  // namespace shardline::graphsage
