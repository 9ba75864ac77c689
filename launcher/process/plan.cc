#include "launcher/process/plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/status.h"
#include "launcher/process/process.h"

namespace shardline {
namespace {

// A host often takes its own name for a loopback address, where no other could reach a process
// that listened. So names are resolved here, and such an address is replaced.
absl::Status ResolveAddresses(std::vector<Place>& places) {
  std::map<std::string, std::string> addresses;
  for (Place& place : places) {
    const auto [entry, is_new] = addresses.try_emplace(place.address);
    // A name that is unknown here, as behind a jump host, may be known where it is needed.
    if (is_new) entry->second = AddressOf(place.address).value_or(place.address);
    place.address = entry->second;
  }
  const auto loops = [](const Place& place) { return IsLoopback(EndpointOf(place.address, 1)); };
  const auto other = std::ranges::find_if_not(places, loops);
  if (other == places.end() || std::ranges::none_of(places, loops)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string own, AddressToward(EndpointOf(other->address, 1)));
  for (Place& place : places) {
    if (loops(place)) place.address = own;
  }
  return absl::OkStatus();
}

std::vector<std::string> Unwanted(const Environment& inherited) {
  Environment kept = inherited;
  ExportCluster(Cluster(), kept);
  std::vector<std::string> names;
  for (const auto& [name, value] : inherited) {
    if (!kept.contains(name) || kept.at(name) != value) names.push_back(name);
  }
  return names;
}

// `cluster` has the job's name, timeouts and secrets.
absl::StatusOr<std::vector<Plan::Process>> ProcessesAt(const JobSpec& job, Cluster cluster,
                                                       std::vector<Place> places) {
  cluster.pservers.clear();
  const Credentials& credentials = cluster.credentials;
  const bool certificates_name_hosts =
      !credentials.authority.empty() && credentials.server_name.empty();
  if (!certificates_name_hosts) RETURN_IF_ERROR(ResolveAddresses(places));
  std::map<std::pair<std::string, Role>, int> counts;
  for (size_t i = 0; i < places.size(); ++i) {
    const bool serves = std::cmp_less(i, job.servers);
    ++counts[{places[i].host, serves ? Role::kPserver : Role::kTrainer}];
    if (!Listens(job, i)) continue;
    (serves ? cluster.pservers.emplace_back() : cluster.rendezvous) =
        EndpointOf(places[i].address, places[i].port);
  }

  std::vector<Plan::Process> processes;
  const int64_t most_seconds_stopped =
      job.max_restarts > 0
          ? absl::ToInt64Seconds(absl::Ceil(cluster.timeouts.heartbeat, absl::Seconds(1)))
          : 0;
  std::map<std::string, int> host_ranks;
  for (Role role : job.roles()) {
    std::map<std::string, int> local_ranks;
    cluster.role = role;
    for (cluster.index = 0; cluster.index < job.count(role); ++cluster.index) {
      const Place& place = places[processes.size()];
      Environment variables = job.VariablesFor(role);
      const int local_rank = local_ranks[place.host]++;
      variables["PADDLE_LOCAL_RANK"] = absl::StrCat(local_rank);
      if (role == Role::kTrainer) {
        if (local_rank == 0) host_ranks.emplace(place.host, host_ranks.size());
        const Place& first = places[job.servers];
        variables.merge(TorchrunVariables(
            {cluster.index, job.trainers}, {local_rank, counts[{place.host, role}]},
            host_ranks[place.host], first.address, first.master_port));
      }
      // A trainer's share ignores the pservers, because its thread count decides how its sums round
      // and results should not change with their number.
      const int divisor = counts[{place.host, Role::kTrainer}] +
                          (role == Role::kPserver ? counts[{place.host, role}] : 0);
      processes.push_back({cluster, place, std::move(variables), divisor,
                           job.log_dir / (ProcessKey(role, cluster.index) + ".log"),
                           most_seconds_stopped});
    }
  }
  return processes;
}

}  // namespace

bool Listens(const JobSpec& job, size_t process) {
  return std::cmp_less(process, job.servers) || (process == 0 && job.trainers > 1);
}

std::string Plan::Process::name() const {
  return absl::StrCat(RoleName(cluster.role), " ", cluster.index);
}

Environment Plan::Process::VariablesFor(Attempt attempt) const {
  Cluster own = cluster;
  own.restarts = attempt.restarts;
  Environment all = variables;
  ExportCluster(own, all);
  // Pservers that do not answer by then have ended, as its predecessor had finished after all.
  if (attempt.alone && cluster.role == Role::kTrainer) {
    all["SHARDLINE_START_TIMEOUT"] = absl::StrCat(absl::ToDoubleSeconds(std::min(
        cluster.timeouts.start, std::max(cluster.timeouts.heartbeat, Timeouts().heartbeat))));
  }
  return all;
}

int CountCopiesTogether(const std::vector<Place>& places, int servers) {
  int together = 0;
  for (int i = 0; i < servers; ++i) together += places[i].host == places[(i + 1) % servers].host;
  return together;
}

absl::StatusOr<Plan> Plan::Create(const JobSpec& job, std::vector<Place> places) {
  if (job.replicas > 1 && !places[0].host.empty() && CountCopiesTogether(places, job.servers) > 0) {
    return BadInput("with --replicas 2, each pserver must be on another host than the next; ",
                    job.servers, " pservers need ", 2 + job.servers % 2, " hosts or more");
  }
  ASSIGN_OR_RETURN(const Cluster cluster, job.NewCluster());
  ASSIGN_OR_RETURN(std::vector<Process> processes, ProcessesAt(job, cluster, std::move(places)));
  ASSIGN_OR_RETURN(const std::filesystem::path program, OwnProgram());
  return Plan{.processes = std::move(processes),
              .timeouts = cluster.timeouts,
              .program_folder = program.parent_path(),
              .unwanted = Unwanted(job.inherited),
              .carrier_environment = job.inherited};
}

absl::StatusOr<bool> Plan::Vacate(const JobSpec& job, const std::string& host) {
  if (!replace_host) return false;
  std::vector<Place> places(processes.size());
  std::ranges::transform(processes, places.begin(), &Process::place);
  ASSIGN_OR_RETURN(const bool replaced, replace_host(host, places));
  if (!replaced) return false;
  ASSIGN_OR_RETURN(std::vector<Process> moved, ProcessesAt(job, processes[0].cluster, places));
  std::ranges::move(moved, processes.begin());
  if (job.replicas > 1 && CountCopiesTogether(places, job.servers) > 0) {
    LogWarning("without ", host, ", some rows have both of their copies on one host");
  }
  return true;
}

Environment LocalEnvironment(const JobSpec& job, const Plan& plan, const Plan::Process& process,
                             Attempt attempt) {
  Environment inherited = job.inherited;
  for (const std::string& name : plan.unwanted) inherited.erase(name);
  Environment environment = process.VariablesFor(attempt);
  environment.merge(inherited);
  std::string& path = environment["PATH"];
  path = absl::StrCat(plan.program_folder, ":", path.empty() ? "/usr/bin:/bin" : path);
  environment.try_emplace("OMP_NUM_THREADS",
                          absl::StrCat(std::max(1, AvailableCores() / process.core_divisor)));
  return environment;
}

}  // namespace shardline
