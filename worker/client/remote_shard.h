#pragma once

#include <memory>

#include "common/cluster.h"
#include "common/shard.h"

namespace shardline::internal {

// The shard that pserver `index` of `cluster` holds.
//
// A call whose connection breaks is repeated. From Join to Leave a thread exchanges heartbeats;
// when they stop, or bring news that the job has failed, all calls end with that error.
std::unique_ptr<Shard> MakeRemoteShard(const Cluster& cluster, int index);

}  // namespace shardline::internal
