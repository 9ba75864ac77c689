// The processes of a job that a supervisor is to run, and where.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "launcher/job/job.h"

namespace shardline {

struct Place {
  // For messages. Empty for this machine.
  std::string host;
  // Where the other processes reach it. The port counts only for a process that listens.
  std::string address;
  int port = 0;
  // A command that runs bash there, such as `ssh HOST bash`. Empty for this machine.
  std::vector<std::string> carrier;
  // Of trainer 0: a second port, for the program's own torch.distributed group.
  int master_port = 0;
  // Where the carrier does not notice the loss of its host: a port of the job's at which nothing
  // listens.
  int closed_port = 0;
};

// How many pservers, the first `servers` of `places`, are on the host of the one that keeps their
// copy.
int CountCopiesTogether(const std::vector<Place>& places, int servers);

// One start of a process.
struct Attempt {
  // How often it has been started before.
  int restarts = 0;
  // The rest of the job is running already.
  bool alone = false;
};

struct Plan {
  struct Process {
    // Such as "trainer 0".
    std::string name() const;

    // The variables that the launcher sets.
    Environment VariablesFor(Attempt attempt) const;

    Cluster cluster;
    Place place;
    Environment variables;
    // It computes on this fraction of its host's cores, unless a variable says otherwise.
    int core_divisor = 1;
    std::filesystem::path log;
    // If it stays stopped for longer, it is killed so that it can be replaced. 0 for no limit.
    int64_t most_seconds_stopped = 0;
  };

  // `places` has one for each process, pservers first.
  static absl::StatusOr<Plan> Create(const JobSpec& job, std::vector<Place> places);

  // Gives all processes of a lost host another, and tells the rest, for when they next start.
  // Returns false, with nothing changed, if there is no host for them.
  absl::StatusOr<bool> Vacate(const JobSpec& job, const std::string& host);

  // Pservers first. They stay at their addresses in memory.
  std::vector<Process> processes;
  Timeouts timeouts;
  // Goes first on each process's PATH.
  std::string program_folder;
  // Variables of the launcher's that would contradict a process's own.
  std::vector<std::string> unwanted;
  // What carriers run with.
  Environment carrier_environment;
  // How often a scheduler has started the whole job before.
  int earlier_runs = 0;
  // The back end's part of Vacate, if it has one. It changes the places of the lost host.
  std::function<absl::StatusOr<bool>(const std::string& host, std::vector<Place>& places)>
      replace_host;
};

// Whether the process at this place in a plan needs a port.
bool Listens(const JobSpec& job, size_t process);

// The environment of a process that runs on this machine.
Environment LocalEnvironment(const JobSpec& job, const Plan& plan, const Plan::Process& process,
                             Attempt attempt);

}  // namespace shardline
