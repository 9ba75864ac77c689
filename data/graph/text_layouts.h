// Graphs in text files: an edge list, with tables about the nodes beside it.
#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "data/graph/graph.h"

namespace shardline {

// An empty path or name is one that was not given.
struct GraphFiles {
  std::filesystem::path edges;
  std::filesystem::path labels;
  std::filesystem::path features;
  // Ids of nodes, for those that have neither label nor features.
  std::filesystem::path nodes;
  // Ids of the nodes of each Split.
  std::array<std::filesystem::path, 3> splits;

  std::string id_column;
  std::string label_column;
  // "source,target".
  std::string edge_columns;
};

absl::StatusOr<GraphParts> ReadGraphFiles(const GraphFiles& files, const GraphView& view);

// NAME.content and NAME.cites. Citations of unknown papers are counted and left out.
absl::StatusOr<GraphParts> ReadCitations(const std::filesystem::path& content,
                                         const std::filesystem::path& cites, const GraphView& view);

}  // namespace shardline
