#pragma once

#include <filesystem>

#include "cluster/cluster.h"
#include "server/table/shard_place.h"

namespace shardline {

struct ServeOptions {
  // A folder of checkpoints, a pointer in one, or one checkpoint.
  std::filesystem::path checkpoints;
  // The "host:port" at which it is called.
  std::string endpoint;
  ShardPlace place;
  int metrics_port = 0;
};

// Answers lookups until SIGTERM. Of `cluster` it uses the credentials, the timeouts and where to
// listen.
absl::Status Serve(Cluster cluster, const ServeOptions& options);

}  // namespace shardline
