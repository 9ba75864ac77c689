// Moves one shard's tables to and from a checkpoint.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "common/checkpoint.h"
#include "proto/pserver.pb.h"
#include "server/shard_place.h"

namespace shardline {

// Writes and syncs this shard's file in `folder`. No update may run meanwhile.
absl::StatusOr<proto::SaveResponse> WriteSnapshot(const std::filesystem::path& folder,
                                                  TableList tables, ShardPlace place);

// Returns a new table for each of `tables`, filled with the rows that this shard owns. The
// checkpoint must hold the same tables and no others, but may come from any number of shards.
absl::StatusOr<TableList> ReadSnapshot(const Checkpoint& checkpoint, const TableList& tables,
                                       ShardPlace place, bool weights_only);

}  // namespace shardline
