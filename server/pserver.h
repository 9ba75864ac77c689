#pragma once

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "server/pserver_options.h"

namespace shardline {

// Is `cluster`'s pserver until every trainer has left or the job has failed. On SIGTERM it asks the
// trainers to stop, and serves on while they save.
absl::Status RunPserver(Cluster cluster, const PserverOptions& options = {});

}  // namespace shardline
