// Files of the nodes' classes. Their rows either have a node's id, or stand for nodes 0, 1, 2 and
// so on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/graph/graph_files.h"
#include "data/graph/node_ids.h"

namespace shardline {

struct NodeLabels {
  // A node has a row for each of its classes, or one with -1 if it has none.
  std::vector<uint64_t> keys;
  std::vector<int32_t> labels;
  // By number.
  std::vector<std::string> classes;

  NodeIds ids;
  // Where the file has them, and what its header calls them, if anything.
  std::optional<int> id_column, label_column;
  std::string id_name, label_name;
};

// Without a file there are none. `names` is as in NodeIds.
absl::StatusOr<NodeLabels> ReadNodeLabels(const GraphFiles& files, Reading& reading,
                                          NodeNames* names);

// The column whose name says that it holds node ids.
std::optional<int> UsualIdColumn(const TextTable& table);

}  // namespace shardline
