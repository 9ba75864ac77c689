#include "launcher/job/job.h"

#include <algorithm>
#include <system_error>

#include "common/file.h"
#include "common/status.h"
#include "launcher/job/secrets.h"

namespace shardline {
namespace {

// The launcher reads these too, so on every back end the processes must get the same values.
bool IsTimeout(std::string_view name) {
  return (name.starts_with("SHARDLINE_") && name.ends_with("_TIMEOUT")) ||
         name == "FLAGS_rpc_deadline";
}

Environment AllVariables(const JobSpec& job) {
  Environment all = job.variables;
  all.insert(job.inherited.begin(), job.inherited.end());
  return all;
}

}  // namespace

absl::Status PrepareLogFolder(const JobSpec& job) {
  RETURN_IF_ERROR(CreateFolder(job.log_dir));
  std::error_code absent;
  for (const char* extension : {".json", ".out", ".err"}) {
    std::filesystem::remove(job.log_dir / (job.id + extension), absent);
  }
  return absl::OkStatus();
}

Environment TorchrunVariables(Rank in_job, Rank on_host, int host_rank,
                              std::string_view master_host, int master_port) {
  return {
      {"RANK", absl::StrCat(in_job.own)},        {"WORLD_SIZE", absl::StrCat(in_job.among)},
      {"LOCAL_RANK", absl::StrCat(on_host.own)}, {"LOCAL_WORLD_SIZE", absl::StrCat(on_host.among)},
      {"GROUP_RANK", absl::StrCat(host_rank)},   {"MASTER_ADDR", std::string(master_host)},
      {"MASTER_PORT", absl::StrCat(master_port)}};
}

std::string_view RoleName(Role role) { return role == Role::kPserver ? "pserver" : "trainer"; }

std::string ProcessKey(Role role, int index) { return absl::StrCat(RoleName(role), ".", index); }

std::vector<Role> JobSpec::roles() const {
  if (servers == 0 || trainers == 0) return {lead()};
  return {Role::kPserver, Role::kTrainer};
}

std::string JobSpec::Size() const {
  return absl::StrCat(servers, servers == 1 ? " pserver and " : " pservers and ", trainers,
                      trainers == 1 ? " trainer" : " trainers");
}

absl::StatusOr<Timeouts> JobSpec::ReadTimeouts() const {
  ASSIGN_OR_RETURN(Timeouts timeouts, Timeouts::FromEnvironment(AllVariables(*this)));
  if (max_restarts > 0 && servers > 0 && timeouts.restart == absl::ZeroDuration()) {
    timeouts.restart = timeouts.start;
  }
  return timeouts;
}

absl::StatusOr<Cluster> JobSpec::NewCluster() const {
  const Environment all = AllVariables(*this);
  Cluster cluster{.trainers = trainers,
                  .job = std::string(Variables(all).Peek({"SHARDLINE_JOB"}).Or(id).value),
                  .replicas = replicas};
  ASSIGN_OR_RETURN(cluster.credentials, Credentials::FromEnvironment(all));
  if (trainers == 0) {
    // Its callers are outside the job, and could not know secrets that were made for it.
    if (tls && cluster.credentials.certificate.empty())
      return BadInput(
          "with --trainers 0, --tls needs your own SHARDLINE_TLS_CERT and SHARDLINE_TLS_KEY");
    ASSIGN_OR_RETURN(cluster.credentials, cluster.credentials.ForServing());
  } else {
    RETURN_IF_ERROR(AddSecrets(tls, cluster.credentials));
  }
  ASSIGN_OR_RETURN(cluster.timeouts, ReadTimeouts());
  return cluster;
}

Environment JobSpec::VariablesFor(Role role) const {
  Environment told = variables;
  for (const auto& entry : inherited) {
    if (IsTimeout(entry.first)) told.insert(entry);
  }
  if (!output.empty()) told["SHARDLINE_OUTPUT"] = output;
  // Slurm's steps share their job's memory, and no variable of its own says what is a task's.
  if (role == Role::kPserver && backend == "slurm" && server.memory_mb > 0)
    told["SHARDLINE_MEMORY_MB"] = absl::StrCat(server.memory_mb);
  if (const int cpus = resources(role).cpus; cpus > 0) {
    told.try_emplace("OMP_NUM_THREADS", absl::StrCat(cpus));
  }
  return told;
}

bool JobSpec::IsSecret(std::string_view variable) const {
  return Credentials::IsVariable(variable) || std::ranges::count(secret_variables, variable) > 0;
}

}  // namespace shardline
