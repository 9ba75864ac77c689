#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "launcher/job/job.h"

namespace shardline {

// The flags of `launch`, which are also the keys of a job file.
class JobOptions {
 public:
  // `options` must not outlive this object.
  void AddTo(Options& options);

  // Checks what those options have read. A `command` replaces the job file's.
  absl::StatusOr<JobSpec> Finish(const Options& options, std::vector<std::string> command,
                                 const Environment& inherited) const;

 private:
  void AddBackendsTo(Options& options);
  absl::Status FinishVariables(JobSpec& job) const;
  absl::Status FinishBackends(JobSpec& job) const;

  JobSpec job_;
  std::string server_memory_;
  std::string trainer_memory_;
  std::vector<std::string> variables_;
  std::string log_dir_;
  double queue_hours_ = absl::ToDoubleHours(job_.queue_timeout);
  std::string hosts_;
  std::string partition_;
  std::string account_;
  std::string time_;
  std::string volume_size_ = "10G";
};

}  // namespace shardline
