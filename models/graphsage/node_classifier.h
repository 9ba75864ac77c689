#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "models/graphsage/graph_store.h"
#include "models/graphsage/shape.h"
#include "shardline/torch/model.h"

namespace shardline::graphsage {

// GraphSAGE that predicts the labels of `graph`, with a layer for each of `fanouts`. If the graph
// has no features, its inputs are a learned embedding of `shape.inputs` floats for each node.
std::unique_ptr<Model> MakeNodeClassifier(std::unique_ptr<GraphStore> graph,
                                          const NetworkShape& shape, std::vector<int> fanouts,
                                          uint64_t seed);

}  // namespace shardline::graphsage
