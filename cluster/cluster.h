// A process's place in its job, as environment variables give it. See docs/cluster.md.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/credentials.h"
#include "cluster/variables.h"

namespace shardline {

struct Timeouts {
  static absl::StatusOr<Timeouts> FromEnvironment(const Environment& environment);

  // The silence that ends a job, and the variable to blame.
  absl::Duration absence() const { return heartbeat + restart; }
  std::string_view absence_variable() const;

  // How long a process waits for the others to appear.
  absl::Duration start = absl::Minutes(5);
  // How long a peer may be silent before it counts as dead.
  absl::Duration heartbeat = absl::Seconds(30);
  // How much longer a silent peer has to come back, as a new process.
  absl::Duration restart = absl::ZeroDuration();
  // How long a live peer may keep another waiting.
  absl::Duration progress = absl::Minutes(30);
  // How long a job has after SIGTERM to save a checkpoint and end.
  absl::Duration stop = absl::Minutes(1);
};

enum class Role { kTrainer, kPserver };

// The defaults describe a process that trains alone.
struct Cluster {
  static absl::StatusOr<Cluster> FromEnvironment(const Environment& environment);

  // Such as "trainer 1 of 2, with 2 pservers (from TRAINING_ROLE, ...)".
  std::string Describe() const;

  bool alone() const { return pservers.empty() && trainers == 1; }

  // What a run that was stopped before its end, and has saved, is to report.
  absl::Status OutcomeOfStop() const;

  Role role = Role::kTrainer;
  // Within the role.
  int index = 0;
  int trainers = 1;
  // The "host:port" of each.
  std::vector<std::string> pservers;
  // The "host:port" at which trainer 0 awaits the others if there are no pservers. May be unknown.
  std::string rendezvous;
  // `rendezvous` is taken by torchrun's store, where trainer 0 must leave the address that it
  // chose.
  bool rendezvous_is_store = false;
  // If set, the address on which this process listens, instead of the host that the others call.
  std::string listen_host;
  // Trainers that are all on one host sum their gradients in memory that they share.
  bool shared_memory = true;
  // Keeps the processes of different jobs apart.
  std::string job;
  // How often the launcher has started this process again.
  int restarts = 0;
  // How many pservers hold each row, unless their own options say otherwise.
  int replicas = 1;
  // The scheduler starts a process again only if it fails.
  bool stop_fails = false;
  // A fingerprint of the trainer's command line, which one that replaces it must share. 0 for a
  // trainer that compares its settings by itself.
  uint64_t command = 0;
  // If known, the bytes that a scheduler has set aside for this process.
  int64_t memory = 0;
  Credentials credentials;
  Timeouts timeouts;
  // The variables that the role was taken from.
  std::vector<std::string> variables;
};

// The rank of `cluster`'s process within its machine, or its index if `environment` does not say.
absl::StatusOr<int> LocalRank(const Cluster& cluster, const Environment& environment);

// The one among `gpus` that Paddle's launcher has chosen for this process, if it has.
absl::StatusOr<std::optional<int>> SelectedGpu(const Environment& environment, int gpus);

// Replaces the variables of `environment` with those that describe `cluster`.
void ExportCluster(const Cluster& cluster, Environment& environment);

}  // namespace shardline
