// The ways in which launchers and schedulers tell a process its role. See docs/cluster.md.
#pragma once

#include "cluster/cluster.h"
#include "cluster/variables.h"

namespace shardline {

// Sets the role, the peers and `job` from the first convention that `variables` has. With none, it
// leaves `cluster` as it is.
absl::Status ReadRoleVariables(Variables& variables, Cluster& cluster);

// Replaces Paddle's variables, which beat all others, with those that describe `cluster`.
void WriteRoleVariables(const Cluster& cluster, Environment& environment);

}  // namespace shardline
