#include "launcher/attached_job.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/strings/numbers.h"
#include "common/file.h"
#include "common/status.h"
#include "launcher/process/process.h"
#include "launcher/process/supervisor.h"

namespace shardline {
namespace {

// Beyond the stop timeout, for the launcher to kill what is left.
constexpr absl::Duration kCleanUpTime = absl::Seconds(20);

std::string OwnHost() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

class AttachedControl : public JobControl {
 public:
  using JobControl::JobControl;

  absl::StatusOr<JobState> State() override {
    // Asked first, as a launcher writes its last state before it ends.
    const bool elsewhere = record().note("host") != OwnHost();
    const bool alive = elsewhere || LauncherLives();
    const absl::StatusOr<JobState> written = SupervisedState();
    JobState state = written.value_or(JobState{.phase = JobState::Phase::kRunning});
    if (alive || state.ended()) return state;
    state.processes.clear();
    if (written.ok()) {
      state.End(kExitBySignal + SIGKILL, "its launcher was killed");
    } else {
      state.End(1, absl::StrCat("its outcome is unknown: ", written.status().message()));
    }
    return state;
  }

  absl::Status Stop() override {
    if (record().note("host") != OwnHost()) {
      ASSIGN_OR_RETURN(const JobState state, State());
      if (state.ended()) return absl::OkStatus();
      return BadInput("the job's launcher is on ", record().note("host"), "; stop it from there");
    }
    for (int signal : {SIGTERM, SIGKILL}) {
      if (!LauncherLives()) return absl::OkStatus();
      if (kill(pid(), signal) != 0 && errno != ESRCH) {
        return Failure("cannot signal process ", pid(), ": ", ErrnoText());
      }
      kill(pid(), SIGCONT);
      RETURN_IF_ERROR(PollUntil(record().stop_timeout + kCleanUpTime, [&] {
                        return !LauncherLives();
                      }).status());
    }
    return LauncherLives() ? Failure("process ", pid(), " cannot be killed") : absl::OkStatus();
  }

 private:
  pid_t pid() const {
    pid_t pid = 0;
    return absl::SimpleAtoi(record().note("pid"), &pid) ? pid : 0;
  }

  bool LauncherLives() const {
    const std::string birth = BirthOf(pid());
    return !birth.empty() && birth == record().note("birth");
  }
};

}  // namespace

absl::StatusOr<int> RunAttached(const JobSpec& job, const Plan& plan, const Signals& signals) {
  RETURN_IF_ERROR(PrepareLogFolder(job));
  JobRecord record = JobRecord::Of(job, plan.timeouts);
  record.notes = {
      {"host", OwnHost()}, {"pid", absl::StrCat(getpid())}, {"birth", BirthOf(getpid())}};
  record.Save();
  ASSIGN_OR_RETURN(const JobState state, Supervise(job, plan, signals));
  return state.exit_code;
}

std::unique_ptr<JobControl> ControlAttached(const JobRecord& record) {
  return std::make_unique<AttachedControl>(record);
}

}  // namespace shardline
