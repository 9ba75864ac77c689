#include "cluster/cluster.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cluster/conventions.h"
#include "common/status.h"

namespace shardline {
namespace {

constexpr std::string_view kJob = "SHARDLINE_JOB";
constexpr std::string_view kRestarts = "SHARDLINE_RESTARTS";
constexpr std::string_view kReplicas = "SHARDLINE_REPLICAS";
constexpr std::string_view kStopFails = "SHARDLINE_STOP_FAILS";
constexpr std::string_view kHeartbeatTimeout = "SHARDLINE_HEARTBEAT_TIMEOUT";
constexpr std::string_view kRestartTimeout = "SHARDLINE_RESTART_TIMEOUT";

}  // namespace

absl::StatusOr<Timeouts> Timeouts::FromEnvironment(const Environment& environment) {
  const Variables variables(environment);
  const auto read = [&](VariableName name, absl::Duration unit,
                        absl::Duration& timeout) -> absl::Status {
    const Variable variable = variables.Peek(name);
    if (!variable.set()) return absl::OkStatus();
    double count = 0;
    if (!absl::SimpleAtod(variable.value, &count) || !(count > 0) ||
        count * unit > absl::Hours(24 * 365)) {
      return variable.Error("expected a positive number of ",
                            unit == absl::Seconds(1) ? "seconds" : "milliseconds",
                            ", up to a year");
    }
    timeout = count * unit;
    return absl::OkStatus();
  };
  Timeouts timeouts;
  RETURN_IF_ERROR(read({"SHARDLINE_START_TIMEOUT"}, absl::Seconds(1), timeouts.start));
  RETURN_IF_ERROR(read({kHeartbeatTimeout}, absl::Seconds(1), timeouts.heartbeat));
  if (variables.Peek({kRestartTimeout}).value != "0") {
    RETURN_IF_ERROR(read({kRestartTimeout}, absl::Seconds(1), timeouts.restart));
  }
  RETURN_IF_ERROR(read({"FLAGS_rpc_deadline"}, absl::Milliseconds(1), timeouts.progress));
  RETURN_IF_ERROR(read({"SHARDLINE_PROGRESS_TIMEOUT"}, absl::Seconds(1), timeouts.progress));
  RETURN_IF_ERROR(read({"SHARDLINE_STOP_TIMEOUT"}, absl::Seconds(1), timeouts.stop));
  return timeouts;
}

std::string_view Timeouts::absence_variable() const {
  return restart == absl::ZeroDuration() ? kHeartbeatTimeout : kRestartTimeout;
}

absl::StatusOr<Cluster> Cluster::FromEnvironment(const Environment& environment) {
  Variables variables(environment);
  Cluster cluster;
  ASSIGN_OR_RETURN(cluster.timeouts, Timeouts::FromEnvironment(environment));
  RETURN_IF_ERROR(ReadRoleVariables(variables, cluster));
  cluster.job = std::string(variables.Peek({kJob}).Or(cluster.job).value);
  cluster.listen_host = variables.Peek({"SHARDLINE_LISTEN_HOST"}).value;
  ASSIGN_OR_RETURN(cluster.shared_memory,
                   variables.Peek({"SHARDLINE_SHARED_MEMORY"}).Or("1").Switch());
  const Variable restarts = variables.Peek({kRestarts}).Or("0");
  ASSIGN_OR_RETURN(cluster.restarts, restarts.Integer(restarts.value, "a count", 0, 1 << 30));
  const Variable replicas = variables.Peek({kReplicas}).Or("1");
  ASSIGN_OR_RETURN(cluster.replicas, replicas.Integer(replicas.value, "a count", 1, 2));
  ASSIGN_OR_RETURN(cluster.stop_fails, variables.Peek({kStopFails}).Or("0").Switch());
  const Variable memory = variables.Peek({"SHARDLINE_MEMORY_MB"}).Or("0");
  ASSIGN_OR_RETURN(const int64_t megabytes, memory.Integer(memory.value, "a size", 0, 1 << 30));
  cluster.memory = megabytes << 20;
  ASSIGN_OR_RETURN(cluster.credentials, Credentials::FromEnvironment(environment));
  cluster.variables = variables.used();
  return cluster;
}

absl::Status Cluster::OutcomeOfStop() const {
  return stop_fails ? Failure("stopped before the end, which ", kStopFails, " makes a failure")
                    : absl::OkStatus();
}

std::string Cluster::Describe() const {
  const std::string origin = variables.empty()
                                 ? " (no role variables are set)"
                                 : absl::StrCat(" (from ", absl::StrJoin(variables, ", "), ")");
  if (role == Role::kPserver) {
    return absl::StrCat("pserver ", index, " of ", pservers.size(), " at ", pservers[index],
                        origin);
  }
  if (alone()) return absl::StrCat("running in one process", origin);
  return absl::StrCat("trainer ", index, " of ", trainers, ", with ", pservers.size(),
                      pservers.size() == 1 ? " pserver" : " pservers", origin);
}

void ExportCluster(const Cluster& cluster, Environment& environment) {
  WriteRoleVariables(cluster, environment);
  environment[std::string(kJob)] = cluster.job;
  environment[std::string(kRestarts)] = absl::StrCat(cluster.restarts);
  if (cluster.replicas > 1) environment[std::string(kReplicas)] = absl::StrCat(cluster.replicas);
  environment[std::string(kRestartTimeout)] =
      absl::StrCat(absl::ToDoubleSeconds(cluster.timeouts.restart));
  cluster.credentials.Export(environment);
}

}  // namespace shardline
