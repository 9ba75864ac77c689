#pragma once

// Slurm's programs take options from the environment too, where a user or a site may have set them
// for other jobs. These functions take out the variables that would undo the launcher's requests.

#include "launcher/job/job.h"

namespace shardline {

// For sbatch, whose variables beat the script's directives.
Environment SubmissionEnvironment(const JobSpec& job);

// For an srun that places tasks as the job asked for them.
Environment ProbeEnvironment(Environment environment);

// For an srun whose step shares all that the job has.
Environment StepEnvironment(Environment environment);

}  // namespace shardline
