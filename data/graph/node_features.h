// Files of the nodes' features.
#pragma once

#include <cstdint>
#include <vector>

#include "data/graph/features.h"
#include "data/graph/node_labels.h"

namespace shardline {

struct NodeFeatures {
  std::vector<uint64_t> keys;
  Features features;
  // As in GraphParts.
  std::vector<std::string> names;
};

// JSON, a matrix or a table.
absl::StatusOr<NodeFeatures> ReadNodeFeatures(const GraphFiles& files, const NodeLabels& labels,
                                              Reading& reading);

}  // namespace shardline
