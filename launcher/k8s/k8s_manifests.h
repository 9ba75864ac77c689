#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "launcher/job/job.h"

namespace shardline {

// Every object of a job has the first, with the job's id. Jobs and pods have the second too.
inline constexpr const char* kJobLabel = "shardline/job";
inline constexpr const char* kRoleLabel = "shardline/role";

// Kubernetes puts these on a pod of an Indexed Job.
inline constexpr const char* kIndexAnnotation = "batch.kubernetes.io/job-completion-index";
inline constexpr const char* kFailuresAnnotation = "batch.kubernetes.io/job-index-failure-count";

// YAML documents: a Secret, a headless Service, a claim unless the job names one, and an Indexed
// Job for each role. The secrets are fresh on each call.
absl::StatusOr<std::string> KubernetesManifests(const JobSpec& job, bool show_secrets);

}  // namespace shardline
