#pragma once

#include <cstdint>

namespace shardline {

// One of `count` parts of a graph. Nodes are dealt out to the parts in turn.
struct GraphPart {
  static constexpr int Of(int64_t node, int count) { return static_cast<int>(node % count); }

  bool whole() const { return count == 1; }
  bool Owns(int64_t node) const { return whole() || Of(node, count) == index; }
  // The position of a node among those that this part owns.
  int64_t RowOf(int64_t node) const { return whole() ? node : node / count; }
  int64_t RowsAmong(int64_t nodes) const { return (nodes - index + count - 1) / count; }

  int index = 0;
  int count = 1;
};

}  // namespace shardline
