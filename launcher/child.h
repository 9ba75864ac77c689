#pragma once

#include <sys/types.h>

#include <optional>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "launcher/plan.h"
#include "launcher/tether.h"

namespace shardline {

// A running process of a plan: the launcher's own child, or one that a child carries to a host.
class Child {
 public:
  static absl::StatusOr<Child> Start(const JobSpec& job, const Plan& plan,
                                     const Plan::Process& process, int restarts, int stdout_fd,
                                     int stderr_fd);

  pid_t pid() const { return pid_; }
  const Plan::Process& process() const { return *process_; }

  // Whether it has got to its host.
  bool Reached() { return !tether_ || tether_->Reached(); }
  // Call several times a second. Gives up on a host that is not reached within the start timeout.
  void Tend();

  // These reach all that it has started too.
  void Terminate();
  void Kill();

 private:
  pid_t pid_ = 0;
  const Plan::Process* process_ = nullptr;
  std::optional<Tether> tether_;
  Deadline reach_by_;
};

}  // namespace shardline
