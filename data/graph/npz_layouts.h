// Graphs in NumPy archives. docs/graphsage.md lists the arrays of each layout.
#pragma once

#include <filesystem>

#include "data/graph/graph.h"

namespace shardline {

// One archive with sparse `adj_*`, optional `attr_*`, and labels.
absl::StatusOr<GraphParts> ReadCsrArchive(const std::filesystem::path& path, const GraphView& view);

// reddit.npz, reddit_adj.npz and, if present, reddit_index_label.npz.
absl::StatusOr<GraphParts> ReadReddit(const std::filesystem::path& folder, const GraphView& view);

}  // namespace shardline
