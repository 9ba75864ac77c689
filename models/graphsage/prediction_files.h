// The files of `predict graphsage`. Each has a row for every node, in the same order.
#pragma once

#include <filesystem>
#include <span>

#include "models/graphsage/graph_store.h"
#include "models/graphsage/shape.h"

namespace shardline::graphsage {

// Trainers write the batches in any order, and one of them then joins those.
class PredictionFiles {
 public:
  PredictionFiles(std::filesystem::path folder, const NetworkShape& shape);

  // `rows` has the probabilities and then the embedding of each node from `first` on.
  absl::Status WriteBatch(int64_t first, std::span<const float> rows) const;
  absl::Status Join(const GraphStore& graph) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path parts_;
  int64_t classes_;
  int64_t dim_;
};

}  // namespace shardline::graphsage
