#include "common/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/routing.h"
#include "common/status.h"

namespace shardline {
namespace {

constexpr int kMaxTrainers = 1 << 16;
constexpr std::string_view kDefaultPort = "6174";

// A variable's name, and another that some Paddle versions use for it.
struct Name {
  std::string_view usual;
  std::string_view older;
};

constexpr Name kRole = {"TRAINING_ROLE", "PADDLE_TRAINING_ROLE"};
constexpr Name kEndpoints = {"PADDLE_PSERVERS_IP_PORT_LIST"};
constexpr Name kHosts = {"PADDLE_PSERVERS", "PADDLE_PSERVER_IPS"};
constexpr Name kPorts = {"PADDLE_PORT", "PADDLE_PSERVER_PORT"};
constexpr Name kOwnHost = {"POD_IP", "PADDLE_CURRENT_IP"};
constexpr Name kTrainers = {"PADDLE_TRAINERS_NUM", "PADDLE_TRAINERS"};
constexpr Name kIndex = {"PADDLE_TRAINER_ID"};
constexpr Name kJob = {"SHARDLINE_JOB"};

struct Variable {
  bool set() const { return !value.empty(); }

  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    if (!set()) return BadInput(name, " is not set: ", pieces...);
    return BadInput(name, "=", value, ": ", pieces...);
  }

  absl::StatusOr<int> Integer(std::string_view text, std::string_view what, int low,
                              int high) const {
    int number = 0;
    if (absl::SimpleAtoi(text, &number) && number >= low && number <= high) return number;
    return Error("expected ", what, " from ", low, " to ", high,
                 text == value ? "" : absl::StrCat(", not '", text, "'"));
  }

  std::vector<std::string_view> Items() const {
    std::vector<std::string_view> items = absl::StrSplit(value, ',');
    for (std::string_view& item : items) item = absl::StripAsciiWhitespace(item);
    return items;
  }

  std::string_view name;
  std::string_view value;
};

// Looks variables up and remembers which were set. An empty variable counts as not set.
class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  Variable Get(Name names) {
    for (std::string_view name : {names.usual, names.older}) {
      const auto found = environment_.find(name);
      if (found == environment_.end()) continue;
      const std::string_view value = absl::StripAsciiWhitespace(found->second);
      if (value.empty()) continue;
      if (std::ranges::count(used_, name) == 0) used_.emplace_back(name);
      return {name, value};
    }
    return {names.usual};
  }

  const std::vector<std::string>& used() const { return used_; }

 private:
  const Environment& environment_;
  std::vector<std::string> used_;
};

// A host name, an IPv4 address or an IPv6 address, which gets its brackets if it has none.
absl::StatusOr<std::string> Host(const Variable& variable, std::string_view text) {
  std::string_view bare = text;
  if (bare.starts_with('[') && bare.ends_with(']')) bare = bare.substr(1, bare.size() - 2);
  const bool ipv6 = std::ranges::count(bare, ':') > 1;
  const bool valid = !bare.empty() && std::ranges::all_of(bare, [ipv6](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(ipv6 ? ":.%" : ".-_", c);
  });
  if (!valid) return variable.Error("'", text, "' is not a host name or an address without a port");
  return ipv6 ? absl::StrCat("[", bare, "]") : absl::AsciiStrToLower(bare);
}

absl::StatusOr<std::string> Endpoint(const Variable& hosts, std::string_view host,
                                     const Variable& ports, std::string_view port) {
  ASSIGN_OR_RETURN(const std::string name, Host(hosts, host));
  ASSIGN_OR_RETURN(const int number, ports.Integer(port, "a port", 1, 65535));
  return absl::StrCat(name, ":", number);
}

// Paddle fleet: a list of host:port.
absl::StatusOr<std::vector<std::string>> ListedEndpoints(const Variable& list) {
  std::vector<std::string> endpoints;
  for (std::string_view item : list.Items()) {
    const size_t colon = item.rfind(':');
    const std::string_view host = item.substr(0, colon);
    if (colon == item.npos || (absl::StrContains(host, ':') && !host.ends_with(']'))) {
      return list.Error("expected host:port or [address]:port, not '", item, "'");
    }
    ASSIGN_OR_RETURN(endpoints.emplace_back(), Endpoint(list, host, list, item.substr(colon + 1)));
  }
  return endpoints;
}

// PGL: several hosts at one port, or one host at several ports.
absl::StatusOr<std::vector<std::string>> CrossedEndpoints(const Variable& hosts, Variable ports) {
  if (!ports.set()) ports.value = kDefaultPort;
  if (hosts.Items().size() > 1 && ports.Items().size() > 1) {
    return hosts.Error("several hosts cannot be combined with the several ports of ", ports.name,
                       "; list each host:port in ", kEndpoints.usual, " instead");
  }
  std::vector<std::string> endpoints;
  for (std::string_view host : hosts.Items()) {
    for (std::string_view port : ports.Items()) {
      ASSIGN_OR_RETURN(endpoints.emplace_back(), Endpoint(hosts, host, ports, port));
    }
  }
  return endpoints;
}

absl::Status CheckEndpoints(const Variable& source, const std::vector<std::string>& endpoints) {
  if (endpoints.size() > kBuckets) return source.Error("more than ", kBuckets, " pservers");
  std::set<std::string_view> seen;
  for (const std::string& endpoint : endpoints) {
    if (!seen.insert(endpoint).second) return source.Error("two pservers would be at ", endpoint);
  }
  return absl::OkStatus();
}

absl::StatusOr<int> IndexByAddress(Variables& variables, const std::vector<std::string>& pservers) {
  const Variable host = variables.Get(kOwnHost);
  Variable port = variables.Get(kPorts);
  if (!port.set()) port.value = kDefaultPort;
  ASSIGN_OR_RETURN(const std::string own, Endpoint(host, host.value, port, port.value));
  const auto found = std::ranges::find(pservers, own);
  if (found != pservers.end()) return static_cast<int>(found - pservers.begin());
  return BadInput(host.name, " and ", port.name, " place this pserver at ", own,
                  ", which is not among the pservers ", absl::StrJoin(pservers, ","));
}

absl::StatusOr<int> IndexWithinRole(Variables& variables, int count) {
  const Variable index = variables.Get(kIndex);
  if (!index.set() && count == 1) return 0;
  return index.Integer(index.value, "this process's index within its role,", 0, count - 1);
}

absl::StatusOr<Role> ReadRole(const Variable& role) {
  if (!role.set() || role.value == "TRAINER") return Role::kTrainer;
  if (role.value == "PSERVER") return Role::kPserver;
  return role.Error("expected PSERVER or TRAINER");
}

absl::StatusOr<Timeouts> ReadTimeouts(const Environment& environment) {
  Variables variables(environment);
  const auto read = [&](Name name, absl::Duration unit, absl::Duration& timeout) -> absl::Status {
    const Variable variable = variables.Get(name);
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
  RETURN_IF_ERROR(read({"SHARDLINE_HEARTBEAT_TIMEOUT"}, absl::Seconds(1), timeouts.heartbeat));
  RETURN_IF_ERROR(read({"FLAGS_rpc_deadline"}, absl::Milliseconds(1), timeouts.progress));
  RETURN_IF_ERROR(read({"SHARDLINE_PROGRESS_TIMEOUT"}, absl::Seconds(1), timeouts.progress));
  return timeouts;
}

}  // namespace

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return environment;
}

absl::StatusOr<Cluster> Cluster::FromEnvironment(const Environment& environment) {
  Variables variables(environment);
  Cluster cluster;
  ASSIGN_OR_RETURN(cluster.timeouts, ReadTimeouts(environment));
  cluster.job = Variables(environment).Get(kJob).value;
  const Variable role = variables.Get(kRole);
  ASSIGN_OR_RETURN(cluster.role, ReadRole(role));

  const Variable fleet = variables.Get(kEndpoints);
  const Variable source = fleet.set() ? fleet : variables.Get(kHosts);
  if (source.set()) {
    ASSIGN_OR_RETURN(cluster.pservers, fleet.set()
                                           ? ListedEndpoints(source)
                                           : CrossedEndpoints(source, variables.Get(kPorts)));
    RETURN_IF_ERROR(CheckEndpoints(source, cluster.pservers));
  } else if (role.set()) {
    return role.Error("no pservers are named; set ", kEndpoints.usual, " or ", kHosts.usual);
  }

  const Variable trainers = variables.Get(kTrainers);
  if (trainers.set() || source.set()) {
    ASSIGN_OR_RETURN(cluster.trainers,
                     trainers.Integer(trainers.value, "the number of trainers,", 1, kMaxTrainers));
  }

  if (cluster.role == Role::kTrainer) {
    ASSIGN_OR_RETURN(cluster.index, IndexWithinRole(variables, cluster.trainers));
  } else {
    // Fleet goes by address and PGL by index, and either takes the other if that is all it has.
    const bool by_address = Variables(environment).Get(kOwnHost).set() &&
                            (fleet.set() || !Variables(environment).Get(kIndex).set());
    ASSIGN_OR_RETURN(cluster.index, by_address
                                        ? IndexByAddress(variables, cluster.pservers)
                                        : IndexWithinRole(variables, std::ssize(cluster.pservers)));
  }
  cluster.variables = variables.used();
  return cluster;
}

std::string Cluster::Describe() const {
  const std::string origin = variables.empty()
                                 ? " (no role variables are set)"
                                 : absl::StrCat(" (from ", absl::StrJoin(variables, ", "), ")");
  if (role == Role::kPserver) {
    return absl::StrCat("pserver ", index, " of ", pservers.size(), " at ", pservers[index],
                        origin);
  }
  if (pservers.empty() && trainers == 1) return absl::StrCat("training in one process", origin);
  return absl::StrCat("trainer ", index, " of ", trainers, ", with ", pservers.size(),
                      pservers.size() == 1 ? " pserver" : " pservers", origin);
}

void ExportCluster(const Cluster& cluster, Environment& environment) {
  for (Name name : {kRole, kEndpoints, kHosts, kPorts, kOwnHost, kTrainers, kIndex}) {
    environment.erase(std::string(name.usual));
    environment.erase(std::string(name.older));
  }
  const auto set = [&](Name name, const absl::AlphaNum& value) {
    environment[std::string(name.usual)] = value.Piece();
  };
  set(kJob, cluster.job);
  set(kTrainers, cluster.trainers);
  if (!cluster.pservers.empty()) {
    set(kRole, cluster.role == Role::kPserver ? "PSERVER" : "TRAINER");
    set(kEndpoints, absl::StrJoin(cluster.pservers, ","));
  }
  if (cluster.role == Role::kTrainer) return set(kIndex, cluster.index);
  const std::string_view own = cluster.pservers[cluster.index];
  set(kOwnHost, own.substr(0, own.rfind(':')));
  set(kPorts, own.substr(own.rfind(':') + 1));
}

}  // namespace shardline
