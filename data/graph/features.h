#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "data/coo_matrix.h"
#include "data/graph/encoding.h"
#include "data/npy.h"
#include "rpc/graph_part.h"

namespace shardline {

// A row of floats for each node. `dim` is 0 if there are none.
struct Features {
  // All zero. Fails if they would not fit in this machine's memory.
  static absl::StatusOr<Features> Zeros(int64_t nodes, int64_t dim);
  static absl::StatusOr<Features> Of(const CooMatrix& matrix);

  // Sets the mean and scale that give each feature mean 0 and variance 1 over `nodes`, unless all
  // features are 0 or 1. Call it before Select.
  absl::Status Measure(std::span<const int32_t> nodes, GraphEncoding& encoding) const;

  // Leaves in `values` the rows of `part` alone.
  absl::Status Select(GraphPart part);

  // After Select. `encoding` has a mean for each feature, or for none.
  void Standardize(const GraphEncoding& encoding);

  int64_t dim = 0;
  std::vector<float> values;
  // Until Select, the rows may be here instead, so that those of other parts never take memory.
  std::optional<NpyArray> unread;
};

}  // namespace shardline
