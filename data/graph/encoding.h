#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

// What turns a graph's labels and features into a network's numbers. It is derived from the
// training graph, and any graph that the trained network meets must be read with the same.
struct GraphEncoding {
  static absl::StatusOr<GraphEncoding> FromJson(std::string_view text);
  std::string ToJson() const;

  // The number of each of `names` among `classes`. Fails for one that is not there.
  absl::StatusOr<std::vector<int32_t>> Numbers(std::span<const std::string> names) const;

  // In the order of the network's outputs.
  std::vector<std::string> classes;
  bool multi_label = false;
  // Feature j becomes (x - mean[j]) * scale[j]. Empty if the features are left as they are.
  std::vector<double> mean;
  std::vector<double> scale;
  // As in GraphParts.
  std::vector<std::string> feature_names;
};

}  // namespace shardline
