#pragma once

#include <memory>
#include <vector>

#include "common/cluster.h"
#include "common/shard.h"

namespace shardline::internal {

// The pservers of `cluster` over gRPC or, if it has none, its meeting point. Join starts a shard's
// heartbeats, and Leave ends them.
std::vector<std::unique_ptr<Shard>> MakeRemoteShards(const Cluster& cluster);

}  // namespace shardline::internal
