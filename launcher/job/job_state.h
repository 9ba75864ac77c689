#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace shardline {

// How a job is doing, in the same terms on every back end.
struct JobState {
  enum class Phase { kQueued, kRunning, kSucceeded, kFailed, kStopped };

  struct Process {
    // As ProcessKey gives it.
    std::string name;
    std::string host;
    // Such as "running" or "exited with code 1".
    std::string state;
    int restarts = 0;
  };

  // A supervisor keeps its job's state in this file, beside the logs.
  static std::filesystem::path FileOf(const std::filesystem::path& log_dir, std::string_view id);
  static absl::StatusOr<JobState> Read(const std::filesystem::path& path);
  absl::Status Write(const std::filesystem::path& path) const;

  nlohmann::ordered_json ToJson() const;

  bool ended() const { return phase != Phase::kQueued && phase != Phase::kRunning; }
  // Sets the phase that goes with the code.
  void End(int code, std::string cause = "");
  void EndAsStopped(int signal, std::string cause);

  Phase phase = Phase::kQueued;
  // Once it has ended.
  int exit_code = 0;
  // Why it is queued, or why it ended.
  std::string detail;
  std::vector<Process> processes;
};

std::string_view PhaseName(JobState::Phase phase);

}  // namespace shardline
