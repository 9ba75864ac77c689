#pragma once

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "proto/pserver.pb.h"
#include "server/table/memory_limit.h"
#include "server/table/shard_place.h"

namespace shardline {

// Returns a new table for each of `tables`, filled with the rows that this shard owns. The
// checkpoint's tables that the request covers must be the same, but may come from any number of
// shards.
absl::StatusOr<TableList> LoadTables(const proto::LoadRequest& request,
                                     const Checkpoint& checkpoint, const TableList& tables,
                                     ShardPlace place, const MemoryLimit& limit);

}  // namespace shardline
