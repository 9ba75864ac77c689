#include "launcher/process/child.h"

#include <algorithm>
#include <csignal>

#include "common/log.h"
#include "common/status.h"
#include "launcher/process/process.h"

namespace shardline {

absl::StatusOr<Child> Child::Start(const JobSpec& job, const Plan& plan,
                                   const Plan::Process& process, Attempt attempt, int stdout_fd,
                                   int stderr_fd) {
  Child child;
  child.process_ = &process;
  if (process.place.carrier.empty()) {
    ASSIGN_OR_RETURN(child.pid_, Spawn(job.command, LocalEnvironment(job, plan, process, attempt),
                                       job.workdir, {.output = stdout_fd, .errors = stderr_fd}));
    return child;
  }
  ASSIGN_OR_RETURN(child.tether_,
                   Tether::Open(TetherScript(job, plan, process, process.VariablesFor(attempt))));
  const Descriptor input = child.tether_->TakeCarrierEnd();
  ASSIGN_OR_RETURN(child.pid_, Spawn(process.place.carrier, plan.carrier_environment, /*folder=*/"",
                                     {input.get(), stdout_fd, stderr_fd}));
  child.reach_by_ = After(plan.timeouts.start);
  return child;
}

void Child::Tend() {
  if (tether_) tether_->Pump();
  if (!Reached() && Now() > reach_by_) Kill();
  if (tether_ || process_->most_seconds_stopped == 0 || Now() < next_look_) return;
  next_look_ = After(absl::Seconds(1));
  seconds_stopped_ =
      std::ranges::any_of(MembersOf(pid_), &GroupMember::stopped) ? seconds_stopped_ + 1 : 0;
  if (seconds_stopped_ != process_->most_seconds_stopped + 1) return;
  LogWarning("killing ", process_->name(), ", which has been stopped for ",
             process_->most_seconds_stopped, "s (SHARDLINE_HEARTBEAT_TIMEOUT)");
  Kill();
}

size_t Child::TerminateGroup() {
  const std::vector<GroupMember> members = MembersOf(pid_);
  for (const GroupMember& member : members) {
    if (!member.helper && terminated_.insert(member.pid).second) kill(member.pid, SIGTERM);
  }
  return members.size();
}

bool Child::HasSurvivors() { return !tether_ && TerminateGroup() > 0; }

void Child::Terminate() {
  if (!tether_) {
    TerminateGroup();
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

void Child::Abandon() { kill(-pid_, SIGKILL); }

}  // namespace shardline
