#pragma once

#include "rpc/shard.h"
#include "server/table/shard_place.h"

namespace shardline {

// Gathers the rows of `request` and hands them to `sink`, a chunk at a time. `tables` are by
// handle.
absl::Status AnswerPull(const proto::PullRequest& request, const TableList& tables,
                        ShardPlace place, TableService::ChunkSink sink);

}  // namespace shardline
