#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "common/cluster.h"

namespace shardline {

struct PserverOptions {
  // Memory for pushes that are on their way in. A single larger push is let in alone.
  int64_t push_buffer_mb = 256;
};

// Serves `cluster`'s shard until every trainer has left or the job has failed.
absl::Status RunPserver(const Cluster& cluster, const PserverOptions& options = {});

}  // namespace shardline
