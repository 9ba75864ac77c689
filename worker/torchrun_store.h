#pragma once

#include "absl/status/statusor.h"
#include "common/cluster.h"

namespace shardline {

// Returns trainer 0's `port` to every trainer, by way of the store that torchrun's agent serves at
// `cluster.meeting`.
absl::StatusOr<int> SharePortThroughTorchrun(const Cluster& cluster, int port);

}  // namespace shardline
