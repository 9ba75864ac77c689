#pragma once

#include "data/graph/graph.h"

namespace shardline {

// A generated graph, always the same: communities that are linked mostly within themselves, and
// features too noisy to tell them apart well without the neighbours'.
GraphParts GenerateDemoGraph();

}  // namespace shardline
