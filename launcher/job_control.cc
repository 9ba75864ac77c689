#include "launcher/job_control.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <iostream>
#include <optional>

#include "absl/time/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mutex.h"

namespace shardline {
namespace {

// A scheduler that is restarted is no reason to abandon its job.
constexpr absl::Duration kSchedulerPatience = absl::Minutes(10);

// Quick for a short job, and light on the scheduler for a long one.
absl::Duration PollInterval(Deadline began) {
  return std::min(absl::Milliseconds(200) + Since(began) / 20, absl::Seconds(10));
}

// Follows a job's state, through the times when its scheduler does not answer.
class StateWatch {
 public:
  explicit StateWatch(JobControl& control) : control_(control) {}

  const JobState& state() const { return state_; }
  absl::Duration interval() const { return PollInterval(began_); }
  absl::Duration time_in_queue() const {
    return state_.phase == JobState::Phase::kQueued ? Since(last_ran_) : absl::ZeroDuration();
  }

  absl::Status Update() {
    absl::StatusOr<JobState> now = control_.State();
    if (!now.ok()) {
      if (Since(last_answer_) > kSchedulerPatience) return now.status();
      if (std::exchange(answering_, false)) LogWarning(now.status().message(), "; asking again");
      return absl::OkStatus();
    }
    answering_ = true;
    last_answer_ = Now();
    if (now->phase != JobState::Phase::kQueued) {
      last_ran_ = Now();
    } else if (!now->detail.empty() && now->detail != state_.detail) {
      LogInfo("the job is queued: ", now->detail);
    }
    state_ = *std::move(now);
    return absl::OkStatus();
  }

 private:
  JobControl& control_;
  JobState state_;
  bool answering_ = true;
  const Deadline began_ = Now();
  Deadline last_answer_ = began_;
  Deadline last_ran_ = began_;
};

// Returns a signal to the launcher, if one comes in that time.
std::optional<int> AwaitSignal(const Signals& signals, absl::Duration wait) {
  for (const Deadline deadline = After(wait);;) {
    while (const std::optional<signalfd_siginfo> info = signals.Next()) {
      if (info->ssi_signo != SIGCHLD) return info->ssi_signo;
    }
    if (Now() >= deadline) return std::nullopt;
    pollfd watched{signals.fd(), POLLIN};
    poll(&watched, 1, std::max<int64_t>(absl::ToInt64Milliseconds(Until(deadline)), 0) + 1);
  }
}

absl::Status StopAndShow(JobControl& control) {
  LogInfo("stopping the job");
  Signals::ReleaseInterrupt();
  RETURN_IF_ERROR(control.Stop());
  control.ShowOutput().IgnoreError();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobState> JobControl::SupervisedState() const {
  return JobState::Read(JobState::FileOf(record_.log_dir, record_.id));
}

void JobControl::ShowNewBytes(const std::filesystem::path& path, std::ostream& out) {
  int64_t& shown = shown_[path];
  std::ifstream file(path, std::ios::binary);
  file.seekg(shown);
  std::array<char, 1 << 16> block;
  while (file.read(block.data(), block.size()).gcount() > 0) {
    out.write(block.data(), file.gcount());
    shown += file.gcount();
  }
  out.flush();
}

absl::Status JobControl::ShowLog(const std::string& process) {
  const std::filesystem::path path = record_.log_dir / (process + ".log");
  if (!IsFile(path)) return absl::NotFoundError(absl::StrCat("there is no ", path.string()));
  ShowNewBytes(path, std::cout);
  return absl::OkStatus();
}

absl::StatusOr<bool> PollUntil(absl::Duration timeout,
                               absl::FunctionRef<absl::StatusOr<bool>()> done) {
  for (const Deadline began = Now();; absl::SleepFor(PollInterval(began))) {
    ASSIGN_OR_RETURN(const bool yes, done());
    if (yes || Since(began) > timeout) return yes;
  }
}

absl::Status FollowLog(JobControl& control, const std::string& process) {
  bool found = false;
  for (StateWatch watch(control);; absl::SleepFor(watch.interval())) {
    RETURN_IF_ERROR(watch.Update());
    absl::Status shown = control.ShowLog(process);
    found |= shown.ok();
    // A log may go with its job.
    if (watch.state().ended()) return found && absl::IsNotFound(shown) ? absl::OkStatus() : shown;
  }
}

absl::StatusOr<int> Attend(const JobSpec& job, JobControl& control, const Signals& signals) {
  if (job.detach) {
    std::cout << job.id << '\n';
    return 0;
  }
  const std::string left = absl::StrCat("left job ", job.id, " to its scheduler");
  StateWatch watch(control);
  while (true) {
    RETURN_IF_ERROR(WithContext(watch.Update(), left));
    // What is missed now is shown the next time.
    control.ShowOutput().IgnoreError();
    if (watch.state().ended()) break;
    if (watch.time_in_queue() > job.queue_timeout) {
      RETURN_IF_ERROR(StopAndShow(control));
      return Failure("the job did not start within ", job.queue_timeout, " (--queue_hours)");
    }
    const std::optional<int> signal = AwaitSignal(signals, watch.interval());
    if (!signal) continue;
    // A lost terminal should not cost a job that can do without it.
    if (*signal == SIGHUP) {
      LogInfo(left);
    } else {
      RETURN_IF_ERROR(StopAndShow(control));
    }
    return kExitBySignal + *signal;
  }
  Signals::ReleaseInterrupt();
  if (const absl::Status finished = control.Finish(); !finished.ok()) {
    LogWarning(finished.message());
  }
  control.ShowOutput().IgnoreError();
  const JobState& state = watch.state();
  LogInfo("job ", job.id, " ", PhaseName(state.phase), state.detail.empty() ? "" : ": ",
          state.detail);
  return state.exit_code;
}

}  // namespace shardline
