#pragma once

#include <memory>

#include "data/graph/graph.h"
#include "models/graphsage/graph_store.h"

namespace shardline::graphsage {

// A store that holds the whole of `graph`.
std::unique_ptr<GraphStore> MakeLocalGraph(Graph graph);

}  // namespace shardline::graphsage
