// The client's own record of a table. Not part of its interface.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/embedding/id_groups.h"
#include "proto/table.pb.h"
#include "shardline/table_options.h"

namespace shardline::internal {

// Remembers the groups of one table's last few lists of ids, since a step pushes the ids that it
// pulled.
class GroupCache {
 public:
  std::shared_ptr<const IdGroups> Get(std::span<const uint64_t> ids);

 private:
  struct Entry {
    std::vector<uint64_t> ids;
    std::shared_ptr<const IdGroups> groups;
  };

  // Oldest first. With overlap, a step's push comes after the next step's pull.
  std::array<Entry, 2> entries_;
};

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
