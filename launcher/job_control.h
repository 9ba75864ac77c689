// Watching and stopping a job that has been launched, perhaps by another process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "launcher/job/job_record.h"
#include "launcher/job/job_state.h"
#include "launcher/process/signals.h"

namespace shardline {

// Each back end has its own.
class JobControl {
 public:
  explicit JobControl(JobRecord record) : record_(std::move(record)) {}
  virtual ~JobControl() = default;

  const JobRecord& record() const { return record_; }

  virtual absl::StatusOr<JobState> State() = 0;
  // Lets the job save a checkpoint, and returns once nothing of it runs.
  virtual absl::Status Stop() = 0;

  // Prints what the process with this key has logged since the last call.
  virtual absl::Status ShowLog(const std::string& process);
  // The same for what a local launcher would show.
  virtual absl::Status ShowOutput() {
    return ShowLog(ProcessKey(LeadingRole(record_.trainers), 0));
  }
  // Ends the processes that have outlived the job.
  virtual absl::Status Finish() { return absl::OkStatus(); }

 protected:
  // What the job's supervisor last wrote.
  absl::StatusOr<JobState> SupervisedState() const;
  // A file that is not there yet counts as empty.
  void ShowNewBytes(const std::filesystem::path& path, std::ostream& out);

 private:
  JobRecord record_;
  std::map<std::filesystem::path, int64_t> shown_;
};

// Asks until `done` says yes, and returns false if it has not by the timeout.
absl::StatusOr<bool> PollUntil(absl::Duration timeout,
                               absl::FunctionRef<absl::StatusOr<bool>()> done);

// Shows a process's log as it grows, until the job has ended.
absl::Status FollowLog(JobControl& control, const std::string& process);

// Stays with a job that a scheduler has taken, as a local launcher would: shows its output, stops
// it on Ctrl-C or SIGTERM, and returns its exit code. With `job.detach` it only prints the id.
absl::StatusOr<int> Attend(const JobSpec& job, JobControl& control, const Signals& signals);

}  // namespace shardline
