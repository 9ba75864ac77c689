// The client's own record of a table. Not part of its interface.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/table.pb.h"
#include "shardline/table_options.h"
#include "worker/client/id_groups.h"

namespace shardline::internal {

struct OpenTable {
  bool dense() const { return !slice_ids.empty(); }

  proto::TableSpec spec;
  Wire wire = Wire::kFloat32;
  // What each shard calls the table.
  std::vector<int> handles;
  // For a dense tensor, the ids of its slices.
  std::vector<uint64_t> slice_ids;
  // These are used only by the thread that calls the client.
  mutable GroupCache groups;
  mutable std::optional<proto::Optimizer> tuned;
};

proto::Optimizer Encode(const Optimizer& rule, const WeightDecay& weight_decay,
                        const Schedule& schedule);
inline proto::Optimizer Encode(const UpdateRule& rule) {
  return Encode(rule.optimizer, rule.weight_decay, rule.schedule);
}

// Checks the options and fills in all but the handles.
absl::StatusOr<OpenTable> Describe(const TableOptions& options);
absl::StatusOr<OpenTable> Describe(const TensorOptions& options);

}  // namespace shardline::internal
