#include "launcher/job/host_file.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace shardline {
namespace {

absl::Status CheckHostName(std::string_view name) {
  if (std::ranges::count(name, ':') == 1) {
    return BadInput("in '", name, "' the number could be a port or a count; write ssh_port=N or ",
                    "slots=N after the host");
  }
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(".-_:%", c);
  };
  if (!name.empty() && name[0] != '-' && std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return BadInput("'", name, "' is not a host name or an address");
}

absl::Status Set(std::string_view setting, Host& host) {
  const auto [key, value] =
      std::pair<std::string, std::string_view>(absl::StrSplit(setting, absl::MaxSplits('=', 1)));
  const auto is = [&](std::string_view known) { return absl::EqualsIgnoreCase(key, known); };
  if (is("address")) {
    host.address = value;
    return CheckHostName(value);
  }
  if (is("role")) {
    const bool serves = absl::EqualsIgnoreCase(value, "pserver");
    host.role = serves ? Role::kPserver : Role::kTrainer;
    host.spare = absl::EqualsIgnoreCase(value, "spare");
    if (serves || host.spare || absl::EqualsIgnoreCase(value, "trainer")) return absl::OkStatus();
    return BadInput("role is pserver, trainer or spare, not '", value, "'");
  }
  if (is("slots") || is("ssh_port")) {
    int& number = is("slots") ? host.slots : host.ssh_port;
    if (absl::SimpleAtoi(value, &number) && number >= 1 && number <= 65535) return absl::OkStatus();
    return BadInput(key, " is a number from 1 to 65535, not '", value, "'");
  }
  return BadInput("expected one host on a line, and then slots=, role=, address= or ssh_port=, ",
                  "not '", setting, "'");
}

absl::StatusOr<Host> ParseHost(const std::vector<std::string_view>& words) {
  Host host{.destination = std::string(words[0])};
  const size_t at = words[0].rfind('@');
  if (at == 0 || words[0][0] == '-') return BadInput("'", words[0], "' is not [USER@]HOST");
  RETURN_IF_ERROR(CheckHostName(words[0].substr(at + 1)));
  for (size_t i = 1; i < words.size(); ++i) RETURN_IF_ERROR(Set(words[i], host));
  return host;
}

}  // namespace

absl::StatusOr<std::vector<Host>> ParseHosts(std::string_view text, std::string_view name) {
  std::vector<Host> hosts;
  int number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty()) continue;
    ASSIGN_OR_RETURN(hosts.emplace_back(),
                     WithContext(ParseHost(words), absl::StrCat(name, ":", number)));
  }
  if (hosts.empty()) return BadInput(name, " lists no hosts");
  return hosts;
}

absl::StatusOr<std::vector<size_t>> Spread(const std::vector<Host>& hosts, Role role, int count) {
  const bool trains = role == Role::kTrainer;
  std::vector<size_t> chosen;
  for (int round = 0; std::ssize(chosen) < count; ++round) {
    const size_t before = chosen.size();
    for (size_t i = 0; i < hosts.size() && std::ssize(chosen) < count; ++i) {
      const bool full = trains && hosts[i].slots > 0 && round >= hosts[i].slots;
      if (hosts[i].role.value_or(role) == role && !hosts[i].spare && !full) chosen.push_back(i);
    }
    if (chosen.size() == before) {
      return BadInput("the hosts have room for ", before, " of the ", count,
                      trains ? " trainers" : " pservers", "; see their slots and roles");
    }
  }
  std::ranges::sort(chosen);
  return chosen;
}

absl::StatusOr<std::vector<size_t>> SpreadApart(const std::vector<Host>& hosts, int count) {
  ASSIGN_OR_RETURN(std::vector<size_t> chosen, Spread(hosts, Role::kPserver, count));
  const size_t used = std::unique(chosen.begin(), chosen.end()) - chosen.begin();
  for (size_t i = used; i < chosen.size(); ++i) chosen[i] = chosen[i - used];
  if (used > 2 && chosen.back() == chosen[0]) chosen.back() = chosen[1];
  return chosen;
}

}  // namespace shardline
