#pragma once

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "proto/pserver.pb.h"
#include "server/table/memory_limit.h"
#include "server/table/shard_place.h"

namespace shardline {

struct LoadedTables {
  // One for each that was given. It is new, unless a partial load has left it as it was.
  TableList tables;
  proto::LoadResponse report;
};

// Fills new tables like `tables` with the rows that this shard owns. Unless the load is partial,
// the checkpoint's tables that the request covers must be the same. They may come from any number
// of shards.
absl::StatusOr<LoadedTables> LoadTables(const proto::LoadRequest& request,
                                        const Checkpoint& checkpoint, const TableList& tables,
                                        ShardPlace place, const MemoryLimit& limit);

}  // namespace shardline
