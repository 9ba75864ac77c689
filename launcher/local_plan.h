#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/cluster.h"
#include "common/descriptor.h"
#include "launcher/job.h"

namespace shardline {

// The processes of a job on this machine.
struct LocalPlan {
  struct Process {
    // Such as "trainer 0".
    std::string name() const;

    // Its environment when it has been started again `restarts` times.
    Environment EnvironmentAfter(int restarts) const;

    Cluster cluster;
    Environment inherited;
    std::filesystem::path log;
  };

  // Gives each process its role, the job's secrets, its share of `cores` and, first on its PATH,
  // this program's folder.
  static absl::StatusOr<LocalPlan> Create(const JobSpec& job, const Environment& inherited,
                                          int cores);

  // Pservers first.
  std::vector<Process> processes;
  Timeouts timeouts;
  // Bound but not listening, so that the pservers can have these ports and nobody else is given
  // one.
  std::vector<Descriptor> reserved_ports;
};

}  // namespace shardline
