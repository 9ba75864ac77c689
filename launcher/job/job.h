// The one description of a job, for every back end. See docs/launcher.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "launcher/job/host_file.h"

namespace shardline {

// What each process of a role asks for. 0 asks for nothing in particular.
struct Resources {
  int cpus = 0;
  int64_t memory_mb = 0;
  int gpus = 0;

  bool operator==(const Resources&) const = default;
};

// A job without trainers is one of read-only pservers.
inline Role LeadingRole(int trainers) { return trainers > 0 ? Role::kTrainer : Role::kPserver; }

// One command, which every process runs, and how many of each role run it.
struct JobSpec {
  int count(Role role) const { return role == Role::kPserver ? servers : trainers; }
  const Resources& resources(Role role) const { return role == Role::kPserver ? server : trainer; }
  // Those that have processes, pservers first.
  std::vector<Role> roles() const;

  // The role whose end is the job's, and whose first process is shown.
  Role lead() const { return LeadingRole(trainers); }
  // Such as "2 pservers and 1 trainer".
  std::string Size() const;

  absl::StatusOr<Timeouts> ReadTimeouts() const;
  // The job's name, timeouts and fresh secrets, with nobody placed yet.
  absl::StatusOr<Cluster> NewCluster() const;
  // What every process of `role` is told, apart from its place in the cluster.
  Environment VariablesFor(Role role) const;
  // Whether a variable's value must not be shown.
  bool IsSecret(std::string_view variable) const;

  // Any text.
  std::string name;
  // Names the job to `launch status` and to schedulers. Safe in a path, a script and a host name.
  std::string id;
  std::string backend = "local";

  int servers = 0;
  int trainers = 1;
  Resources server;
  Resources trainer;
  std::vector<std::string> command;

  // The launcher's own.
  Environment inherited;
  Environment variables;
  // Those of `variables` that were taken from `inherited`.
  std::vector<std::string> secret_variables;

  // Both are as the processes see them, and empty for the default.
  std::string workdir;
  std::string output;
  // Gets a log for each process.
  std::filesystem::path log_dir;

  // How often in all a process, or the whole job, may be started again.
  int max_restarts = 0;
  // How many pservers hold each row.
  int replicas = 1;
  bool tls = false;
  // For back ends that do not choose free ones.
  int port = 6174;

  // Whether to leave the job to its scheduler, or else how long it may be in the queue.
  bool detach = false;
  absl::Duration queue_timeout = absl::Hours(7 * 24);

  struct Ssh {
    std::vector<Host> hosts;
    std::vector<std::string> options;
  } ssh;

  struct Slurm {
    // Each is one argument of sbatch.
    std::vector<std::string> options;
    // Nodes for pservers beyond those that are needed at the start.
    int spares = 0;
    // The job has been submitted, and this is its batch script.
    bool in_allocation = false;
  } slurm;

  struct Kubernetes {
    std::string image;
    std::string name_space;
    // An existing claim. Without one, a claim of this size and class is made.
    std::string volume;
    int64_t volume_mb = 10 << 10;
    std::string storage_class;
    int user = 1000;
  } k8s;
};

// Creates it, and deletes what an earlier job of the same id said there about itself.
absl::Status PrepareLogFolder(const JobSpec& job);

struct Rank {
  int own = 0;
  int among = 1;
};

// What torchrun would tell a trainer, for a program that uses torch.distributed too.
Environment TorchrunVariables(Rank in_job, Rank on_host, int host_rank,
                              std::string_view master_host, int master_port);

// "pserver" or "trainer".
std::string_view RoleName(Role role);
// Such as "trainer.0".
std::string ProcessKey(Role role, int index);

// What a shell gives as the exit code of a process that a signal ended.
inline constexpr int kExitBySignal = 128;

}  // namespace shardline
