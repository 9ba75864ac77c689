// Submits a job to Slurm, and asks Slurm about it.
#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/file.h"
#include "common/log.h"
#include "launcher/backend.h"
#include "launcher/process/tool.h"
#include "launcher/slurm/slurm_allocation.h"
#include "launcher/slurm/slurm_job.h"
#include "launcher/slurm/slurm_script.h"
#include "launcher/slurm/slurm_variables.h"

namespace shardline {
namespace {

using Phase = JobState::Phase;

constexpr const char* kClusterNote = "slurm_cluster";
// Beyond the stop timeout, for the batch script to kill what is left.
constexpr absl::Duration kCleanUpTime = absl::Seconds(20);
// Slurm waits its KillWait, and then runs a site's epilog.
constexpr absl::Duration kCancelTime = absl::Minutes(5);

constexpr auto kEndStates =
    std::to_array<std::string_view>({"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED",
                                     "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"});
constexpr auto kActiveStates =
    std::to_array<std::string_view>({"COMPLETING", "RUNNING", "SIGNALING", "STAGE_OUT"});

class SlurmControl : public JobControl {
 public:
  using JobControl::JobControl;

  absl::StatusOr<JobState> State() override {
    ASSIGN_OR_RETURN(const std::optional<SlurmJob> slurm, Ask());
    // It may be from before a requeue, or not have reached this machine yet.
    const absl::StatusOr<JobState> written = SupervisedState();
    JobState state = written.value_or(JobState());
    if (!slurm) {
      if (!state.ended()) state = {Phase::kFailed, 1, "Slurm has forgotten it, and it did not say"};
    } else if (std::ranges::count(kActiveStates, slurm->state) > 0) {
      state = {.phase = Phase::kRunning, .processes = state.processes};
    } else if (std::ranges::count(kEndStates, slurm->state) == 0) {
      state = {.detail = slurm->reason};
    } else {
      AdoptEnd(*slurm, state);
    }
    return state;
  }

  absl::Status Stop() override {
    const auto has_left = [&](Phase phase) -> absl::StatusOr<bool> {
      ASSIGN_OR_RETURN(const JobState state, State());
      return phase == Phase::kRunning ? state.phase != phase : state.ended();
    };
    // Told in this way the job has its own stop timeout to save, which a cancellation cuts short.
    ASSIGN_OR_RETURN(const std::optional<SlurmJob> slurm, Ask());
    if (slurm && slurm->state == "RUNNING" && Scancel({"--batch", "--signal=TERM"}).ok()) {
      RETURN_IF_ERROR(PollUntil(record().stop_timeout + kCleanUpTime, [&] {
                        return has_left(Phase::kRunning);
                      }).status());
    }
    ASSIGN_OR_RETURN(bool ended, has_left(Phase::kQueued));
    if (ended) return absl::OkStatus();
    RETURN_IF_ERROR(Scancel({}));
    ASSIGN_OR_RETURN(ended, PollUntil(kCancelTime, [&] { return has_left(Phase::kQueued); }));
    return ended ? absl::OkStatus() : Failure("Slurm has not ended job ", number(), " yet");
  }

  absl::Status ShowOutput() override {
    ShowNewBytes(record().log_dir / (record().id + ".err"), std::cerr);
    ShowNewBytes(record().log_dir / (record().id + ".out"), std::cout);
    return absl::OkStatus();
  }

 private:
  std::string number() const { return record().note(kSlurmJobNote); }

  absl::StatusOr<std::optional<SlurmJob>> Ask() const {
    ASSIGN_OR_RETURN(auto slurm, SlurmJob::Ask(number(), record().note(kClusterNote)));
    // Numbers come round again.
    if (slurm && slurm->name != record().id) slurm.reset();
    return slurm;
  }

  absl::Status Scancel(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), "scancel");
    arguments.push_back(number());
    return RunTool({.command = SlurmCommand(arguments, record().note(kClusterNote))}).status();
  }

  // The supervisor knows more about an end that it brought about, and Slurm about any other.
  void AdoptEnd(const SlurmJob& slurm, JobState& state) const {
    const bool by_itself = slurm.state == "COMPLETED" || slurm.state == "FAILED";
    if (by_itself && state.ended() && state.exit_code == slurm.exit_code) return;
    const std::string cause = absl::StrCat("Slurm's job ", number(), " is ", slurm.state);
    if (!state.ended()) state.processes.clear();
    if (slurm.state == "CANCELLED" || slurm.exit_code == kExitBySignal + SIGTERM) {
      state.EndAsStopped(SIGTERM, cause);
    } else if (slurm.state == "COMPLETED") {
      state.End(0);
    } else {
      const bool silent = by_itself && !IsFile(record().log_dir / (record().id + ".err"));
      state.End(std::max(slurm.exit_code, 1),
                absl::StrCat(cause, silent ? "; do its nodes share the folder for logs?" : ""));
    }
  }
};

std::unique_ptr<JobControl> Attach(const JobRecord& record) {
  return std::make_unique<SlurmControl>(record);
}

absl::StatusOr<std::string> DryRun(const JobSpec& job, bool /*show_secrets*/) {
  return SlurmScript(job);
}

absl::StatusOr<int> Launch(const JobSpec& job, const Signals& signals) {
  if (job.slurm.in_allocation) return RunInSlurmAllocation(job, signals);
  // What the job would refuse is better refused before it has waited for its turn.
  ASSIGN_OR_RETURN(const Cluster cluster, job.NewCluster());
  ASSIGN_OR_RETURN(const std::string script, SlurmScript(job));
  RETURN_IF_ERROR(PrepareLogFolder(job));
  ASSIGN_OR_RETURN(const std::string answer, RunTool({.command = {"sbatch", "--parsable"},
                                                      .input = script,
                                                      .environment = SubmissionEnvironment(job),
                                                      .show_warnings = true}));
  // A site's wrapper may print more before it.
  const std::vector<std::string> lines = absl::StrSplit(absl::StripAsciiWhitespace(answer), '\n');
  const std::pair<std::string, std::string> parts = absl::StrSplit(lines.back(), ';');
  if (int64_t number = 0; !absl::SimpleAtoi(parts.first, &number)) {
    return Failure("sbatch gave no job number, but: ", answer);
  }
  JobRecord record = JobRecord::Of(job, cluster.timeouts);
  record.notes = {{kSlurmJobNote, parts.first}, {kClusterNote, parts.second}};
  record.Save();
  LogInfo("submitted job ", job.id, " as Slurm's job ", parts.first);
  return Attend(job, *Attach(record), signals);
}

}  // namespace

const Backend kSlurmBackend = {DryRun, Launch, Attach};

}  // namespace shardline
