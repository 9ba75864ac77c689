#include "launcher/child.h"

#include <csignal>

#include "common/status.h"
#include "launcher/process.h"

namespace shardline {

absl::StatusOr<Child> Child::Start(const JobSpec& job, const Plan& plan,
                                   const Plan::Process& process, int restarts, int stdout_fd,
                                   int stderr_fd) {
  Child child;
  child.process_ = &process;
  if (process.place.carrier.empty()) {
    ASSIGN_OR_RETURN(child.pid_, Spawn(job.command, LocalEnvironment(job, plan, process, restarts),
                                       job.workdir, {.output = stdout_fd, .errors = stderr_fd}));
    return child;
  }
  ASSIGN_OR_RETURN(child.tether_, Tether::Open(TetherScript(job, plan, process,
                                                            process.VariablesAfter(restarts))));
  const Descriptor input = child.tether_->TakeCarrierEnd();
  ASSIGN_OR_RETURN(child.pid_, Spawn(process.place.carrier, plan.carrier_environment, /*folder=*/"",
                                     {input.get(), stdout_fd, stderr_fd}));
  child.reach_by_ = After(plan.timeouts.start);
  return child;
}

void Child::Tend() {
  if (tether_) tether_->Pump();
  if (!Reached() && Now() > reach_by_) Kill();
}

void Child::Terminate() {
  if (!tether_) {
    kill(-pid_, SIGTERM);
    kill(-pid_, SIGCONT);
  } else if (Reached()) {
    tether_->Terminate();
  } else {
    Kill();
  }
}

void Child::Kill() {
  // A carrier that is left to end by itself ends only once the host has done as it was told.
  if (!tether_ || !Reached()) kill(-pid_, SIGKILL);
  if (tether_) tether_->Kill();
}

}  // namespace shardline
