// Runs a job on the hosts of a file, with one ssh connection for each process.
#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "launcher/attached_job.h"
#include "launcher/backend.h"
#include "launcher/process/plan.h"
#include "launcher/process/shell.h"
#include "launcher/process/tether.h"
#include "launcher/process/tool.h"

namespace shardline {
namespace {

constexpr int kMissedKeepalives = 3;

// ssh takes the first value that it is given for a setting, so the user's come before ours.
std::vector<std::string> SshCommand(const JobSpec& job, const Host& host, absl::Duration silence) {
  const int64_t seconds = std::max<int64_t>(absl::ToInt64Seconds(silence), kMissedKeepalives);
  std::vector<std::string> command = {"ssh", "-T"};
  if (host.ssh_port > 0) command.push_back(absl::StrCat("-p", host.ssh_port));
  command.insert(command.end(), job.ssh.options.begin(), job.ssh.options.end());
  // A master would not end with its process, as it stays for the other connections to its host.
  command.insert(
      command.end(),
      {"-oBatchMode=yes", "-oControlMaster=no", absl::StrCat("-oConnectTimeout=", seconds),
       absl::StrCat("-oServerAliveInterval=", seconds / kMissedKeepalives),
       absl::StrCat("-oServerAliveCountMax=", kMissedKeepalives), "--", host.destination, "bash"});
  return command;
}

// Asks ssh, without connecting, as the host may be an alias in its configuration.
absl::StatusOr<std::string> HostNameOf(std::vector<std::string> command) {
  command.insert(command.begin() + 1, "-G");
  ASSIGN_OR_RETURN(const std::string settings, RunTool({.command = command}));
  for (std::string_view line : absl::StrSplit(settings, '\n')) {
    if (absl::ConsumePrefix(&line, "hostname ")) return std::string(line);
  }
  return Failure("`", ShellWords(command), "` gave no host name");
}

// Puts `place` on `host`, at the ports that it has.
absl::Status PutOn(const JobSpec& job, const Host& host, Place& place) {
  ASSIGN_OR_RETURN(const Timeouts timeouts, job.ReadTimeouts());
  place.host = host.destination;
  place.address = host.address;
  place.carrier = SshCommand(job, host, timeouts.heartbeat);
  if (place.address.empty()) {
    ASSIGN_OR_RETURN(place.address, HostNameOf(place.carrier));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Place>> ChoosePlaces(const JobSpec& job) {
  std::map<size_t, Place> used;
  std::map<std::string, int> ports_taken;
  std::vector<Place> places;
  for (Role role : job.roles()) {
    ASSIGN_OR_RETURN(const std::vector<size_t> chosen,
                     role == Role::kPserver && job.replicas > 1
                         ? SpreadApart(job.ssh.hosts, job.servers)
                         : Spread(job.ssh.hosts, role, job.count(role)));
    for (size_t index : chosen) {
      Place& place = used[index];
      if (place.carrier.empty()) RETURN_IF_ERROR(PutOn(job, job.ssh.hosts[index], place));
      if (Listens(job, places.size())) place.port = job.port + ports_taken[place.address]++;
      if (place.port > 65535) return BadInput("port: too high for the pservers of ", place.host);
      places.push_back(place);
    }
  }
  if (job.trainers == 0) return places;
  Place& first = places[job.servers];
  first.master_port = job.port + ports_taken[first.address];
  if (first.master_port > 65535) return BadInput("port: too high for trainer 0 on ", first.host);
  return places;
}

absl::StatusOr<Plan> MakePlan(const JobSpec& job) {
  ASSIGN_OR_RETURN(const std::vector<Place> chosen, ChoosePlaces(job));
  ASSIGN_OR_RETURN(Plan plan, Plan::Create(job, chosen));
  // The callers of read-only pservers would not find them elsewhere.
  if (job.trainers == 0) return plan;
  plan.replace_host = [&job, spare = job.ssh.hosts.begin()](
                          const std::string& lost,
                          std::vector<Place>& places) mutable -> absl::StatusOr<bool> {
    spare = std::find_if(spare, job.ssh.hosts.end(), std::mem_fn(&Host::spare));
    if (spare == job.ssh.hosts.end()) return false;
    const Host& host = *spare++;
    for (Place& place : places) {
      if (place.host == lost) RETURN_IF_ERROR(PutOn(job, host, place));
    }
    return true;
  };
  return plan;
}

absl::StatusOr<std::string> DryRun(const JobSpec& job, bool show_secrets) {
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(job));
  std::string text = "# The input of each stays open for as long as its process is to run.\n";
  for (const Plan::Process& process : plan.processes) {
    const Environment variables = Shown(job, process.VariablesFor({}), show_secrets);
    absl::StrAppend(&text, "\n# ", process.name(), "\n", ShellWords(process.place.carrier),
                    " <<'END'\n", TetherScript(job, plan, process, variables), "END\n");
  }
  return text;
}

absl::StatusOr<int> Launch(const JobSpec& job, const Signals& signals) {
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(job));
  return RunAttached(job, plan, signals);
}

}  // namespace

const Backend kSshBackend = {DryRun, Launch, ControlAttached};

}  // namespace shardline
