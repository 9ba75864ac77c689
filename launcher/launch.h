// What `shardline launch` does, on whichever back end.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/job/job.h"
#include "launcher/job/job_record.h"
#include "launcher/job_control.h"

namespace shardline {

// What Launch would run or submit.
absl::StatusOr<std::string> DryRun(const JobSpec& job, bool show_secrets);

// Returns the job's exit code. Takes over this process's signals, so it must be its only thread.
absl::StatusOr<int> Launch(const JobSpec& job);

absl::StatusOr<std::unique_ptr<JobControl>> Attach(const JobRecord& record);

}  // namespace shardline
