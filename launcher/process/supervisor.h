#pragma once

#include "absl/status/statusor.h"
#include "launcher/job/job.h"
#include "launcher/job/job_state.h"
#include "launcher/process/plan.h"
#include "launcher/process/signals.h"

namespace shardline {

// Runs the processes of a plan, shows trainer 0's output and keeps the job's state in its file. A
// failure, or a signal to stop, ends every process and all that they started. While the job has
// restarts left, a process that is killed in a job with pservers is started again, and after any
// other failure but bad input all are. Those of a lost host start on another, if the plan has one.
//
// The exit code in the result is 0, that of the first process to fail, or 128 plus the signal that
// killed it or stopped the launcher.
absl::StatusOr<JobState> Supervise(const JobSpec& job, const Plan& plan, const Signals& signals);

}  // namespace shardline
