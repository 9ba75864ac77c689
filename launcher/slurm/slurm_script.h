#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/job/job.h"

namespace shardline {

// A part of a Slurm job, whose tasks are all alike.
struct SlurmComponent {
  int tasks = 0;
  Resources resources;
  // How many of the tasks run no process at first. They follow the pservers' tasks.
  int spares = 0;
  // If it has pservers with replicas: a node for each, and for each spare.
  int least_nodes = 0;
  // The launcher replaces a lost node. Otherwise Slurm requeues the job.
  bool outlives_nodes = false;
};

// One for each role if they ask for different things, as a heterogeneous job, and else one for
// both.
std::vector<SlurmComponent> SlurmComponents(const JobSpec& job);

// The arguments of sbatch that ask for one.
std::vector<std::string> SlurmOptions(const JobSpec& job, const SlurmComponent& component);

// The batch script. It has no secrets: sbatch passes on the environment, and the rest are drawn
// when the job starts. It writes its output to ID.out and ID.err in the folder for logs.
absl::StatusOr<std::string> SlurmScript(const JobSpec& job);

}  // namespace shardline
