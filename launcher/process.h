// Starting processes, and making sure that none outlives the launcher.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/cluster.h"

namespace shardline {

// Runs `command`, found on `environment`'s PATH, with no input and in a process group of its own.
// The kernel kills it if this process dies.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command, const Environment& environment,
                            int stdout_fd, int stderr_fd);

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
