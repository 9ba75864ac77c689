#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "launcher/job/job_state.h"

namespace shardline {

// What a job's Jobs and pods say about it.
struct KubernetesState {
  // Reads the output of `kubectl get jobs,pods --output=json`.
  static absl::StatusOr<KubernetesState> Parse(std::string_view list, Role lead = Role::kTrainer);

  JobState job;
  // The pods that have a log, by process and oldest first.
  std::map<std::string, std::vector<std::string>> pods;
  // The Jobs that still run, or may start pods.
  std::vector<std::string> unfinished;
  // It has ended because of bad input, which its Jobs would try again.
  bool refused = false;
};

}  // namespace shardline
