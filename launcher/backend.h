#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "launcher/job/job.h"
#include "launcher/job/job_record.h"
#include "launcher/job_control.h"
#include "launcher/process/signals.h"

namespace shardline {

// One way to run jobs.
struct Backend {
  // What `launch` would run or submit. Secrets are hidden unless they are to be shown.
  absl::StatusOr<std::string> (*dry_run)(const JobSpec& job, bool show_secrets);
  // Returns the job's exit code.
  absl::StatusOr<int> (*launch)(const JobSpec& job, const Signals& signals);
  std::unique_ptr<JobControl> (*attach)(const JobRecord& record);
};

extern const Backend kLocalBackend;
extern const Backend kSshBackend;
extern const Backend kSlurmBackend;
extern const Backend kKubernetesBackend;

// With its spaces it is no token, so a job that is given it refuses to run.
inline constexpr std::string_view kHiddenSecret = "(shown by --show_secrets)";

inline Environment Shown(const JobSpec& job, Environment variables, bool show_secrets) {
  for (auto& [name, value] : variables) {
    if (!show_secrets && job.IsSecret(name)) value = kHiddenSecret;
  }
  return variables;
}

}  // namespace shardline
