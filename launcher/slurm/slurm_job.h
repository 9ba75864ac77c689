#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

// What Slurm's controller says of a job.
struct SlurmJob {
  // `cluster` is empty for the usual one. Returns nothing once Slurm has forgotten the job.
  static absl::StatusOr<std::optional<SlurmJob>> Ask(const std::string& number,
                                                     const std::string& cluster = "");
  // Reads the output of `scontrol show job`.
  static absl::StatusOr<SlurmJob> Parse(std::string_view text);

  std::string name;
  // Such as RUNNING. Of a heterogeneous job, the batch script's unless another part lingers.
  std::string state;
  std::string reason;
  // As a shell would give it.
  int exit_code = 0;
  // It has been chosen to make room, and may be in its time of grace.
  bool preempted = false;
};

// One of Slurm's programs with its arguments, for a job on `cluster`.
std::vector<std::string> SlurmCommand(std::vector<std::string> command, const std::string& cluster);

}  // namespace shardline
