#pragma once

#include "absl/status/statusor.h"
#include "launcher/job.h"
#include "launcher/local_plan.h"

namespace shardline {

// Runs a job on this machine and shows trainer 0's output. A failure, or a signal to stop, ends
// every process and all that they started. While the job has restarts left, a process that is
// killed in a job with pservers is started again, and after any other failure but bad input all
// are.
//
// Returns 0, the exit code of the first process to fail, or 128 plus the signal that killed it or
// stopped the launcher. Takes over this process's signals, so it must be its only thread.
absl::StatusOr<int> RunLocally(const JobSpec& job, const LocalPlan& plan);

}  // namespace shardline
