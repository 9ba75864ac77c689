// Moves one shard's tables to and from a checkpoint.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "common/checkpoint.h"
#include "proto/pserver.pb.h"
#include "server/shard_place.h"

namespace shardline {

// Writes and syncs this shard's file in the request's folder. No update may run meanwhile.
absl::StatusOr<proto::SaveResponse> WriteSnapshot(const proto::SaveRequest& request,
                                                  TableList tables, ShardPlace place);

// Returns a new table for each of `tables`, filled with the rows that this shard owns. The
// checkpoint's tables that the request covers must be the same, but may come from any number of
// shards.
absl::StatusOr<TableList> ReadSnapshot(const proto::LoadRequest& request,
                                       const Checkpoint& checkpoint, const TableList& tables,
                                       ShardPlace place);

}  // namespace shardline
