// The hosts of an ssh job, and which of them runs what.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"

namespace shardline {

struct Host {
  // As ssh takes it: [USER@]HOST.
  std::string destination;
  // Where the other hosts reach it, if not where ssh does.
  std::string address;
  // 0 leaves it to ssh.
  int ssh_port = 0;
  // The most trainers that it takes. 0 for any number.
  int slots = 0;
  // If it takes only one.
  std::optional<Role> role;
  // It takes nothing until another host is lost, and then all that ran there.
  bool spare = false;
};

// Reads lines of `[USER@]HOST [KEY=VALUE]...` from the file called `name`.
absl::StatusOr<std::vector<Host>> ParseHosts(std::string_view text, std::string_view name);

// The index of the host for each of `count` processes, spread as evenly as slots allow. Those of a
// host are neighbours.
absl::StatusOr<std::vector<size_t>> Spread(const std::vector<Host>& hosts, Role role, int count);

// The same for pservers that keep copies: where the hosts allow it, each is on another host than
// the next, and the last on another than the first.
absl::StatusOr<std::vector<size_t>> SpreadApart(const std::vector<Host>& hosts, int count);

}  // namespace shardline
