#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/graph_part.h"
#include "data/npy.h"

namespace shardline {

// A row of floats for each node. `dim` is 0 if there are none.
struct Features {
  // All zero. Fails if they would not fit in this machine's memory.
  static absl::StatusOr<Features> Zeros(int64_t nodes, int64_t dim);

  // Leaves in `values` the rows of `part` alone. Unless all features are 0 or 1, it shifts and
  // scales each to mean 0 and variance 1 over the nodes `standardize_by`, whatever their parts.
  absl::Status Select(GraphPart part, std::span<const int32_t> standardize_by);

  int64_t dim = 0;
  std::vector<float> values;
  // Until Select, the rows may be here instead, so that those of other parts never take memory.
  std::optional<NpyArray> unread;
};

}  // namespace shardline
