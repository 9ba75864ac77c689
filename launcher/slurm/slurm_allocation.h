#pragma once

#include "absl/status/statusor.h"
#include "launcher/job/job.h"
#include "launcher/process/signals.h"

namespace shardline {

// What the batch script does: places the job's processes on the nodes that it has been given, and
// supervises them, each as a step of its own. Requeues a job that has been pre-empted.
absl::StatusOr<int> RunInSlurmAllocation(const JobSpec& job, const Signals& signals);

}  // namespace shardline
