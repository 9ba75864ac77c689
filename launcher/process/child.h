#pragma once

#include <sys/types.h>

#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "launcher/process/plan.h"
#include "launcher/process/tether.h"

namespace shardline {

// A running process of a plan: the launcher's own child, or one that a child carries to a host.
class Child {
 public:
  static absl::StatusOr<Child> Start(const JobSpec& job, const Plan& plan,
                                     const Plan::Process& process, Attempt attempt, int stdout_fd,
                                     int stderr_fd);

  pid_t pid() const { return pid_; }
  const Plan::Process& process() const { return *process_; }

  // Whether it has got to its host.
  bool Reached() { return !tether_ || tether_->Reached(); }
  // Call several times a second. Gives up on a host that is not reached within the start timeout,
  // and kills a process that has been stopped for too long.
  void Tend();

  // These reach all that it has started too. SIGTERM leaves out its helpers, whose death would end
  // a trainer that is about to save.
  void Terminate();
  void Kill();
  // For a host that is lost: ends the carrier, without waiting for the host's word.
  void Abandon();

  // For a process that has ended after Terminate, such as a shell: whether what it started still
  // runs. Those of its helpers that are now on their own get SIGTERM.
  bool HasSurvivors();

 private:
  // Returns how many processes the group has.
  size_t TerminateGroup();
  pid_t pid_ = 0;
  const Plan::Process* process_ = nullptr;
  std::optional<Tether> tether_;
  Deadline reach_by_;
  // Of a local process. It is looked at once a second.
  int64_t seconds_stopped_ = 0;
  Deadline next_look_;
  std::set<pid_t> terminated_;
};

}  // namespace shardline
