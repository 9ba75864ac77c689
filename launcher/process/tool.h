// Calling a scheduler's own programs, such as sbatch and kubectl.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/variables.h"

namespace shardline {

struct ToolCall {
  std::vector<std::string> command;
  std::string input;
  Environment environment = CurrentEnvironment();
  absl::Duration timeout = absl::Minutes(2);
  // Whether to pass on what it writes to standard error when it succeeds.
  bool show_warnings = false;
};

// Returns the standard output. An error names the program and has what it said.
absl::StatusOr<std::string> RunTool(const ToolCall& call);

}  // namespace shardline
