#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/cluster.h"
#include "rpc/shard.h"

namespace shardline::internal {

// `name` is what errors call it. `cluster` gives the timeouts and the credentials.
std::unique_ptr<Shard> MakeRemoteShard(std::string_view name, const std::string& endpoint,
                                       const Cluster& cluster,
                                       const std::stop_token& interrupt = {});

// The pservers of `cluster` over gRPC or, if it has none, its coordinator. Join starts a shard's
// heartbeats, and Leave ends them.
std::vector<std::unique_ptr<Shard>> MakeRemoteShards(const Cluster& cluster,
                                                     const std::stop_token& interrupt = {});

}  // namespace shardline::internal
