// Starting processes, and making sure that none outlives the launcher.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"

namespace shardline {

struct Streams {
  // Negative for none.
  int input = -1;
  int output = -1;
  int errors = -1;
};

// Runs `command`, found on `environment`'s PATH, in `folder` unless that is empty, and in a process
// group of its own. The kernel kills it if this process dies.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command, const Environment& environment,
                            const std::string& folder, Streams streams);

// The file to run for another `shardline`. In a wheel that is the script that started this one.
absl::StatusOr<std::filesystem::path> OwnProgram();

// Tells a process from any that had or will have its id. Empty if it is not running.
std::string BirthOf(pid_t pid);

struct GroupMember {
  pid_t pid = 0;
  // By a signal such as SIGSTOP.
  bool stopped = false;
  // It runs the same program as its parent in the group does, as the worker of a DataLoader does.
  bool helper = false;
};

// Those that have not ended.
std::vector<GroupMember> MembersOf(pid_t group);

// While one exists, orphaned descendants become this process's children. Its destructor kills and
// reaps every child that is new since it was made.
class DescendantGuard {
 public:
  DescendantGuard();
  ~DescendantGuard();
  DescendantGuard(const DescendantGuard&) = delete;
  DescendantGuard& operator=(const DescendantGuard&) = delete;

 private:
  std::set<pid_t> inherited_;
};

}  // namespace shardline
