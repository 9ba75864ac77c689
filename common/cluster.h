// A process's place in its job, as environment variables give it. See docs/cluster.md.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardline {

using Environment = std::map<std::string, std::string, std::less<>>;

Environment CurrentEnvironment();

struct Timeouts {
  // How long a process waits for the others to appear.
  absl::Duration start = absl::Minutes(5);
  // How long a peer may be silent before it counts as dead.
  absl::Duration heartbeat = absl::Seconds(30);
  // How long a live peer may keep another waiting.
  absl::Duration progress = absl::Minutes(30);
};

enum class Role { kTrainer, kPserver };

// The defaults describe a process that trains alone.
struct Cluster {
  static absl::StatusOr<Cluster> FromEnvironment(const Environment& environment);

  // Such as "trainer 1 of 2, with 2 pservers (from TRAINING_ROLE, ...)".
  std::string Describe() const;

  Role role = Role::kTrainer;
  // Within the role.
  int index = 0;
  int trainers = 1;
  // The "host:port" of each.
  std::vector<std::string> pservers;
  // Keeps the processes of different jobs apart.
  std::string job;
  Timeouts timeouts;
  // The variables that the role was taken from.
  std::vector<std::string> variables;
};

// Replaces the role variables of `environment` with those that describe `cluster`.
void ExportCluster(const Cluster& cluster, Environment& environment);

}  // namespace shardline
