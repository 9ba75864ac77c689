#include "cluster/conventions.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cluster/endpoint.h"
#include "common/json.h"
#include "common/limits.h"
#include "common/random.h"

namespace shardline {
namespace {

using Name = VariableName;

constexpr int kMaxTrainers = 1 << 16;
constexpr std::string_view kDefaultPserverPort = "6174";
constexpr int kDefaultMasterPort = 29500;
constexpr std::string_view kNotTfConfig = "expected JSON with a cluster and a task: ";
constexpr std::string_view kLoopback = "127.0.0.1";

constexpr Name kRole = {"TRAINING_ROLE", "PADDLE_TRAINING_ROLE"};
constexpr Name kEndpoints = {"PADDLE_PSERVERS_IP_PORT_LIST"};
constexpr Name kHosts = {"PADDLE_PSERVERS", "PADDLE_PSERVER_IPS"};
constexpr Name kPorts = {"PADDLE_PORT", "PADDLE_PSERVER_PORT"};
constexpr Name kOwnHost = {"POD_IP", "PADDLE_CURRENT_IP"};
constexpr Name kTrainers = {"PADDLE_TRAINERS_NUM", "PADDLE_TRAINERS"};
constexpr Name kIndex = {"PADDLE_TRAINER_ID"};
constexpr Name kTrainerEndpoints = {"PADDLE_TRAINER_ENDPOINTS"};
constexpr Name kOwnEndpoint = {"PADDLE_CURRENT_ENDPOINT"};
constexpr Name kPaddleMaster = {"PADDLE_MASTER"};
constexpr Name kGlobalRank = {"PADDLE_GLOBAL_RANK"};
constexpr Name kGlobalSize = {"PADDLE_GLOBAL_SIZE"};
constexpr Name kSelectedGpus = {"FLAGS_selected_gpus"};

absl::StatusOr<int> TrainerCount(const Variable& count, int least = 1) {
  return count.Integer(count.value, "the number of trainers,", least, kMaxTrainers);
}

absl::StatusOr<int> IndexAmong(const Variable& index, int count) {
  if (!index.set() && count == 1) return 0;
  return index.Integer(index.value, "this process's index within its role,", 0, count - 1);
}

absl::Status ReadRank(const Variable& rank, const Variable& size, Cluster& cluster) {
  ASSIGN_OR_RETURN(cluster.trainers, TrainerCount(size));
  ASSIGN_OR_RETURN(cluster.index, IndexAmong(rank, cluster.trainers));
  return absl::OkStatus();
}

// MASTER_ADDR and MASTER_PORT beat what a convention can work out: `host`, if set, and `port`.
absl::Status ReadRendezvous(Variables& variables, Variable host, int port, Cluster& cluster) {
  if (const Variable master = variables.Get({"MASTER_ADDR"}); master.set()) host = master;
  if (!host.set()) return absl::OkStatus();
  const std::string fallback = absl::StrCat(port);
  const Variable ports = variables.Get({"MASTER_PORT"}).Or(fallback);
  ASSIGN_OR_RETURN(cluster.rendezvous, JoinEndpoint(host, host.value, ports, ports.value));
  return absl::OkStatus();
}

// Below the ports that the kernel hands out, and unlikely to be that of another job on the machine.
int PortOfJob(std::string_view job) { return 20000 + static_cast<int>(Fingerprint(job) % 9000); }

absl::Status CheckDistinct(const Variable& source, std::string_view role,
                           const std::vector<std::string>& endpoints) {
  std::set<std::string_view> seen;
  for (const std::string& endpoint : endpoints) {
    if (!seen.insert(endpoint).second) return source.Error("two ", role, " would be at ", endpoint);
  }
  return absl::OkStatus();
}

absl::Status CheckPservers(const Variable& source, const std::vector<std::string>& endpoints) {
  if (endpoints.size() > kMaxPservers) return source.Error("more than ", kMaxPservers, " pservers");
  return CheckDistinct(source, "pservers", endpoints);
}

// PGL: several hosts at one port, or one host at several ports.
absl::StatusOr<std::vector<std::string>> CrossedEndpoints(const Variable& hosts,
                                                          const Variable& ports) {
  if (hosts.Items().size() > 1 && ports.Items().size() > 1) {
    return hosts.Error("several hosts cannot be combined with the several ports of ", ports.name,
                       "; list each host:port in ", kEndpoints.usual, " instead");
  }
  std::vector<std::string> endpoints;
  for (std::string_view host : hosts.Items()) {
    for (std::string_view port : ports.Items()) {
      ASSIGN_OR_RETURN(endpoints.emplace_back(), JoinEndpoint(hosts, host, ports, port));
    }
  }
  return endpoints;
}

absl::StatusOr<int> IndexByAddress(Variables& variables, const std::vector<std::string>& pservers) {
  const Variable host = variables.Get(kOwnHost);
  const Variable port = variables.Get(kPorts).Or(kDefaultPserverPort);
  ASSIGN_OR_RETURN(const std::string own, JoinEndpoint(host, host.value, port, port.value));
  const auto found = std::ranges::find(pservers, own);
  if (found != pservers.end()) return static_cast<int>(found - pservers.begin());
  return BadInput(host.name, " and ", port.name, " place this pserver at ", own,
                  ", which is not among the pservers ", absl::StrJoin(pservers, ","));
}

absl::Status ReadPaddlePservers(Variables& variables, Cluster& cluster) {
  const Variable role = variables.Get(kRole);
  if (role.value == "PSERVER") {
    cluster.role = Role::kPserver;
  } else if (role.set() && role.value != "TRAINER") {
    return role.Error("expected PSERVER or TRAINER");
  }
  const Variable fleet = variables.Get(kEndpoints);
  const Variable source = fleet.set() ? fleet : variables.Get(kHosts);
  if (!source.set()) {
    return role.Error("no pservers are named; set ", kEndpoints.usual, " or ", kHosts.usual);
  }
  ASSIGN_OR_RETURN(cluster.pservers,
                   fleet.set()
                       ? source.Endpoints()
                       : CrossedEndpoints(source, variables.Get(kPorts).Or(kDefaultPserverPort)));
  RETURN_IF_ERROR(CheckPservers(source, cluster.pservers));

  const bool serves = cluster.role == Role::kPserver;
  // Read-only pservers have none.
  ASSIGN_OR_RETURN(cluster.trainers, TrainerCount(variables.Get(kTrainers), serves ? 0 : 1));
  // Fleet goes by address and PGL by index, and either takes the other if that is all it has.
  if (serves && variables.Peek(kOwnHost).set() && (fleet.set() || !variables.Peek(kIndex).set())) {
    ASSIGN_OR_RETURN(cluster.index, IndexByAddress(variables, cluster.pservers));
    return absl::OkStatus();
  }
  const int count = serves ? static_cast<int>(cluster.pservers.size()) : cluster.trainers;
  ASSIGN_OR_RETURN(cluster.index, IndexAmong(variables.Get(kIndex), count));
  return absl::OkStatus();
}

absl::Status ReadPaddleCollective(Variables& variables, Cluster& cluster) {
  const Variable rank = variables.Get({kIndex.usual, kGlobalRank.usual});
  const Variable size = variables.Get(variables.Peek(kTrainers).set() ? kTrainers : kGlobalSize);
  const Variable list = variables.Get(kTrainerEndpoints);
  if (!list.set()) {
    RETURN_IF_ERROR(ReadRank(rank, size.set() ? size : Variable{kTrainers.usual}, cluster));
    const Variable master = variables.Get(kPaddleMaster);
    if (!master.set()) return ReadRendezvous(variables, {}, kDefaultMasterPort, cluster);
    ASSIGN_OR_RETURN(cluster.rendezvous, master.Endpoint(master.value));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> trainers, list.Endpoints());
  RETURN_IF_ERROR(CheckDistinct(list, "trainers", trainers));
  cluster.trainers = static_cast<int>(trainers.size());
  cluster.rendezvous = trainers[0];
  if (size.set() && TrainerCount(size).value_or(0) != cluster.trainers) {
    return size.Error(list.name, " lists ", cluster.trainers, " trainers");
  }
  if (rank.set() || !variables.Peek(kOwnEndpoint).set()) {
    ASSIGN_OR_RETURN(cluster.index, IndexAmong(rank, cluster.trainers));
    return absl::OkStatus();
  }
  const Variable own = variables.Get(kOwnEndpoint);
  ASSIGN_OR_RETURN(const std::string endpoint, own.Endpoint(own.value));
  cluster.index = static_cast<int>(std::ranges::find(trainers, endpoint) - trainers.begin());
  return cluster.index < cluster.trainers ? absl::OkStatus() : own.Error("not in ", list.name);
}

absl::Status ReadTensorFlowTask(const Variable& config, Cluster& cluster) {
  using Json = nlohmann::json;
  const absl::StatusOr<Json> parsed = ParseJson(config.value);
  if (!parsed.ok()) return config.Error(kNotTfConfig, parsed.status().message());
  const Json& root = *parsed;
  const Json roles = root.value("cluster", Json::object());
  if (roles.empty()) return absl::OkStatus();
  const Json& task = root.at("task");
  const std::string type = task.at("type");
  const Json given = task.value("index", Json(0));
  const std::string index = given.is_string() ? given.get<std::string>() : given.dump();

  std::vector<std::string> trainers;
  bool placed = false;
  for (const std::string role : {"chief", "master", "worker", "ps"}) {
    std::vector<std::string>& list = role == "ps" ? cluster.pservers : trainers;
    const int first = static_cast<int>(list.size());
    for (const Json& item : roles.value(role, Json::array())) {
      ASSIGN_OR_RETURN(list.emplace_back(), config.Endpoint(item.get<std::string>()));
    }
    const int count = static_cast<int>(list.size()) - first;
    if (role != type || count == 0) continue;
    ASSIGN_OR_RETURN(const int within, config.Integer(index, "a task index", 0, count - 1));
    cluster.index = first + within;
    placed = true;
  }
  if (!placed) {
    return config.Error("the task's type must be a chief, master, worker or ps that the cluster ",
                        "lists, not '", type, "'");
  }
  if (trainers.empty()) return config.Error("the cluster has no chief and no worker");
  cluster.role = type == "ps" ? Role::kPserver : Role::kTrainer;
  cluster.trainers = static_cast<int>(trainers.size());
  if (cluster.pservers.empty()) cluster.rendezvous = trainers[0];
  RETURN_IF_ERROR(CheckDistinct(config, "trainers", trainers));
  return CheckPservers(config, cluster.pservers);
}

absl::Status ReadTensorFlow(const Variable& config, Cluster& cluster) {
  try {
    return ReadTensorFlowTask(config, cluster);
  } catch (const nlohmann::json::exception& error) {
    return config.Error(kNotTfConfig, error.what());
  }
}

absl::Status ReadTorchrun(Variables& variables, Cluster& cluster) {
  const Variable rank = variables.Get({"RANK"});
  RETURN_IF_ERROR(ReadRank(rank, variables.Get({"WORLD_SIZE"}), cluster));
  // Not with the count of restarts, which each agent keeps for itself.
  cluster.job = variables.Peek({"TORCHELASTIC_RUN_ID"}).value;
  cluster.rendezvous_is_store = variables.Get({"TORCHELASTIC_USE_AGENT_STORE"}).value == "True";
  return ReadRendezvous(variables, {}, kDefaultMasterPort, cluster);
}

absl::Status ReadMpi(Variables& variables, Name rank_name, Name size_name, Cluster& cluster) {
  const Variable rank = variables.Get(rank_name);
  const Variable size = variables.Get(size_name);
  RETURN_IF_ERROR(ReadRank(rank, size, cluster));
  cluster.job = variables.Peek({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}).value;
  // MPI gives no addresses, but a job on one machine needs none.
  const Variable here = variables.Get({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"});
  const Variable host = {here.name, here.value == size.value ? kLoopback : ""};
  return ReadRendezvous(variables, host, PortOfJob(cluster.job), cluster);
}

// The first host of a list such as "n[01-03,07]-ib,gpu5".
std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    const size_t close = list[0] == '[' ? list.find(']') : list.npos;
    host += close == list.npos ? list.substr(0, 1) : list.substr(1, list.find_first_of("-,]") - 1);
    list.remove_prefix(close == list.npos ? 1 : close + 1);
  }
  return host;
}

// A batch script or an salloc shell also has a rank and a task count, but no peers. Its step has
// no number, or one of the highest, which Slurm reserves.
bool IsSlurmTask(const Variables& variables) {
  constexpr uint64_t kFirstReservedStep = 0xfffffff0;
  if (!variables.Peek({"SLURM_PROCID"}).set()) return false;
  uint64_t step = 0;
  if (absl::SimpleAtoi(variables.Peek({"SLURM_STEP_ID", "SLURM_STEPID"}).value, &step)) {
    return step < kFirstReservedStep;
  }
  return variables.Peek({"SLURM_STEP_NUM_TASKS"}).set() || !variables.Peek({"SLURM_JOB_ID"}).set();
}

absl::Status ReadSlurm(Variables& variables, Cluster& cluster) {
  const Variable rank = variables.Get({"SLURM_PROCID"});
  RETURN_IF_ERROR(ReadRank(rank, variables.Get({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}), cluster));
  cluster.job = absl::StrCat(variables.Peek({"SLURM_JOB_ID"}).value, ".",
                             variables.Peek({"SLURM_STEP_ID", "SLURM_STEPID"}).value);
  const Variable nodes = variables.Get({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"});
  const std::string first = FirstSlurmHost(nodes.value);
  return ReadRendezvous(variables, {nodes.name, first}, PortOfJob(cluster.job), cluster);
}

absl::Status ReadMindSpore(Variables& variables, Cluster& cluster) {
  const Variable rank = variables.Get({"RANK_ID"});
  RETURN_IF_ERROR(ReadRank(rank, variables.Get({"RANK_SIZE"}), cluster));
  return ReadRendezvous(variables, {"RANK_ID", kLoopback}, kDefaultMasterPort, cluster);
}

// Empty unless there are several endpoints, all with the same port.
std::string HostsAtOnePort(const std::vector<std::string>& endpoints) {
  std::vector<std::string> hosts;
  for (const std::string& endpoint : endpoints) {
    if (PortOf(endpoint) != PortOf(endpoints[0])) return "";
    hosts.push_back(endpoint.substr(0, endpoint.rfind(':')));
  }
  return hosts.size() > 1 ? absl::StrJoin(hosts, ",") : "";
}

}  // namespace

// Launchers nest, as torchrun within srun does, and the inner one's variables are the ones meant.
absl::Status ReadRoleVariables(Variables& variables, Cluster& cluster) {
  const auto any = [&](std::initializer_list<Name> names) {
    return std::ranges::any_of(names, [&](Name name) { return variables.Peek(name).set(); });
  };
  constexpr Name kOpenMpiRank = {"OMPI_COMM_WORLD_RANK"};
  constexpr Name kOpenMpiSize = {"OMPI_COMM_WORLD_SIZE"};
  // Paddle's collective jobs may name the one role that they have.
  const bool collective =
      variables.Peek(kRole).value == "TRAINER" && any({kTrainerEndpoints, kPaddleMaster});
  if (any({kEndpoints, kHosts}) || (any({kRole}) && !collective))
    return ReadPaddlePservers(variables, cluster);
  if (any({kTrainers, kIndex, kTrainerEndpoints, kGlobalRank, kGlobalSize})) {
    return ReadPaddleCollective(variables, cluster);
  }
  if (any({{"TF_CONFIG"}})) return ReadTensorFlow(variables.Get({"TF_CONFIG"}), cluster);
  if (any({{"RANK", "WORLD_SIZE"}})) return ReadTorchrun(variables, cluster);
  if (any({{"RANK_ID", "RANK_SIZE"}})) return ReadMindSpore(variables, cluster);
  if (any({kOpenMpiRank, kOpenMpiSize})) {
    return ReadMpi(variables, kOpenMpiRank, kOpenMpiSize, cluster);
  }
  // srun may set PMI's variables too, and its own say more.
  if (IsSlurmTask(variables)) return ReadSlurm(variables, cluster);
  if (any({{"PMI_RANK"}})) return ReadMpi(variables, {"PMI_RANK"}, {"PMI_SIZE"}, cluster);
  return absl::OkStatus();
}

// A local rank counts only beside the rank that the role came from. Any other may be left over from
// whatever started the launcher.
absl::StatusOr<int> LocalRank(const Cluster& cluster, const Environment& environment) {
  constexpr auto kLocalNames = std::to_array<std::pair<std::string_view, Name>>({
      {kIndex.usual, {"PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"}},
      {"RANK", {"LOCAL_RANK"}},
      {"OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_LOCAL_RANK"}},
      {"SLURM_PROCID", {"SLURM_LOCALID"}},
      {"RANK_ID", {"DEVICE_ID"}},
  });
  for (const auto& [global, name] : kLocalNames) {
    const Variable local = Variables(environment).Peek(name);
    if (local.set() && std::ranges::count(cluster.variables, global) > 0) {
      return local.Integer(local.value, "the local rank", 0, std::numeric_limits<int>::max());
    }
  }
  return cluster.index;
}

absl::StatusOr<std::optional<int>> SelectedGpu(const Environment& environment, int gpus) {
  const Variable selected = Variables(environment).Peek(kSelectedGpus);
  if (!selected.set()) return std::nullopt;
  return selected.Integer(selected.Items()[0], "one of the GPUs that this process sees,", 0,
                          gpus - 1);
}

void WriteRoleVariables(const Cluster& cluster, Environment& environment) {
  for (Name name :
       {kRole, kEndpoints, kHosts, kPorts, kOwnHost, kTrainers, kIndex, kTrainerEndpoints,
        kOwnEndpoint, kPaddleMaster, kGlobalRank, kGlobalSize, kSelectedGpus}) {
    environment.erase(std::string(name.usual));
    environment.erase(std::string(name.other));
  }
  const auto set = [&](Name name, const absl::AlphaNum& value) {
    environment[std::string(name.usual)] = value.Piece();
  };
  set(kTrainers, cluster.trainers);
  if (!cluster.rendezvous.empty()) set(kPaddleMaster, cluster.rendezvous);
  if (!cluster.pservers.empty()) {
    set(kRole, cluster.role == Role::kPserver ? "PSERVER" : "TRAINER");
    set(kEndpoints, absl::StrJoin(cluster.pservers, ","));
  }
  // PGL's convention too, where it can describe the job.
  const std::string hosts = HostsAtOnePort(cluster.pservers);
  if (!hosts.empty()) {
    set(kHosts, hosts);
    set(kPorts, PortOf(cluster.pservers[0]));
  }
  if (cluster.role == Role::kTrainer || !hosts.empty()) set(kIndex, cluster.index);
  if (cluster.role == Role::kTrainer) return;
  set(kOwnHost, HostOf(cluster.pservers[cluster.index]));
  set(kPorts, PortOf(cluster.pservers[cluster.index]));
}

}  // namespace shardline
