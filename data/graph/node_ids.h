#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "data/graph/graph.h"
#include "data/text_table.h"

namespace shardline {

// The value of "7", "007", "7.0" or "7.000e+00".
std::optional<uint64_t> WholeNumber(std::string_view text);

// Turns the ids in a graph's files into GraphParts::keys. An id in plain digits is that number, and
// any other is text, so "007" is not "7".
struct NodeIds {
  // For a graph whose nodes a column lists. If they are all whole numbers, written in one way, then
  // any file may write them as floats, as pandas and NumPy do.
  static absl::StatusOr<NodeIds> Of(const TextTable& table, int column, Reading& reading);

  // An empty id is an error.
  absl::StatusOr<uint64_t> Key(std::string_view id) const;

  bool floats = true;
  bool leading_zeros = false;
  // If set, Key adds to it each id that is not a number.
  NodeNames* names = nullptr;
};

}  // namespace shardline
