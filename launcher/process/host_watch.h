#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/descriptor.h"
#include "common/mutex.h"
#include "launcher/process/plan.h"

namespace shardline {

// Notices lost hosts sooner than Slurm, which by default takes five minutes. Once a second it calls
// each host at its closed port. A host that is up refuses, however busy its processes are. One that
// has never refused, as behind a firewall, is not judged.
class HostWatch {
 public:
  // Call several times a second. It does not wait. Returns the hosts that have just been silent for
  // the heartbeat timeout.
  std::vector<std::string> Tend(const Plan& plan);

 private:
  struct Host {
    Descriptor call;
    bool heard = false;
    int64_t silent_seconds = 0;
  };

  std::map<std::string, Host> hosts_;
  Deadline next_look_;
};

}  // namespace shardline
