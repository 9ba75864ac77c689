// Runs a job on this machine.
#include <netinet/in.h>
#include <sys/socket.h>

#include "common/file.h"
#include "common/status.h"
#include "launcher/attached_job.h"
#include "launcher/backend.h"
#include "launcher/process/plan.h"
#include "launcher/process/shell.h"

namespace shardline {
namespace {

// The socket is bound but does not listen, so that a process of the job can have its port and
// nobody else is given it.
absl::StatusOr<int> ReservePort(std::vector<Descriptor>& reserved) {
  const int fd = reserved.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int on = 1;
  // Set only after binding, so that the kernel picks a port that no other such socket holds.
  if (fd < 0 || bind(fd, generic, size) != 0 || getsockname(fd, generic, &size) != 0 ||
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0) {
    return Failure("cannot find a free port: ", ErrnoText());
  }
  return ntohs(address.sin_port);
}

absl::StatusOr<Plan> MakePlan(const JobSpec& job, std::vector<Descriptor>& reserved) {
  if (!job.workdir.empty() && !IsFolder(job.workdir)) {
    return BadInput("workdir: there is no folder ", job.workdir);
  }
  std::vector<Place> places(job.servers + job.trainers, {.address = "127.0.0.1"});
  if (job.trainers == 0) {
    // Their callers must know where they are.
    for (int port = job.port; Place& place : places) place.port = port++;
    if (places.back().port > 65535) return BadInput("port: too high for ", job.Size());
    return Plan::Create(job, places);
  }
  for (size_t i = 0; Listens(job, i); ++i) {
    ASSIGN_OR_RETURN(places[i].port, ReservePort(reserved));
  }
  ASSIGN_OR_RETURN(places[job.servers].master_port, ReservePort(reserved));
  return Plan::Create(job, places);
}

absl::StatusOr<std::string> DryRun(const JobSpec& job, bool show_secrets) {
  std::vector<Descriptor> reserved;
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(job, reserved));
  const auto shown = [&](std::string_view name) { return show_secrets || !job.IsSecret(name); };
  std::string text = show_secrets ? "" : "# The job's secrets are left out.\n";
  for (const Plan::Process& process : plan.processes) {
    absl::StrAppend(&text, "# ", process.name(), "\nenv");
    if (!job.workdir.empty()) absl::StrAppend(&text, " -C ", ShellWord(job.workdir));
    for (const std::string& name : plan.unwanted) {
      if (shown(name)) absl::StrAppend(&text, " -u ", name);
    }
    const Environment own = process.VariablesFor({});
    for (const auto& [name, value] : LocalEnvironment(job, plan, process, {})) {
      const bool inherited = job.inherited.contains(name) && job.inherited.at(name) == value;
      if (shown(name) && (own.contains(name) || !inherited)) {
        absl::StrAppend(&text, " ", name, "=", ShellWord(value));
      }
    }
    absl::StrAppend(&text, " ", ShellWords(job.command), "\n");
  }
  return text;
}

absl::StatusOr<int> Launch(const JobSpec& job, const Signals& signals) {
  std::vector<Descriptor> reserved;
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(job, reserved));
  return RunAttached(job, plan, signals);
}

}  // namespace

const Backend kLocalBackend = {DryRun, Launch, ControlAttached};

}  // namespace shardline
