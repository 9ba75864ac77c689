// Jobs that live as long as their launcher does: local ones, and those over ssh.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "launcher/job_control.h"
#include "launcher/process/plan.h"

namespace shardline {

// Records this process as the job's launcher, and supervises the job.
absl::StatusOr<int> RunAttached(const JobSpec& job, const Plan& plan, const Signals& signals);

// Works through that launcher, and so only on its host.
std::unique_ptr<JobControl> ControlAttached(const JobRecord& record);

}  // namespace shardline
