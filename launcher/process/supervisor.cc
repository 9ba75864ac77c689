#include "launcher/process/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mutex.h"
#include "launcher/process/child.h"
#include "launcher/process/failure_log.h"
#include "launcher/process/host_watch.h"
#include "launcher/process/process.h"
#include "launcher/process/relay.h"
#include "launcher/process/restart_budget.h"

namespace shardline {
namespace {

using Process = Plan::Process;
using Restart = RestartBudget::Kind;

// Between SIGTERM and SIGKILL for a job that has failed, and so has nothing to save. Also for a
// host to confirm SIGKILL.
constexpr absl::Duration kStopGrace = absl::Seconds(5);
// For pservers to end by themselves after the last trainer. Freeing a large table takes a while.
constexpr absl::Duration kPserverGrace = absl::Seconds(10);
// By default sshd drops some connections while ten are logging in.
constexpr int kMaxLogins = 8;
// ssh's, when it has lost its connection.
constexpr int kCarrierFailure = 255;

constexpr std::string_view kNotStarted = "not started";

struct Fate {
  int code = 0;
  // Such as "exited with code 1".
  std::string words;
  // The same with who and where.
  std::string sentence;
};

Fate FateOf(Child& child, int wait_status) {
  const std::string& host = child.process().place.host;
  const auto fate = [&](int code, const std::string& words, std::string_view before_host) {
    const std::string where = host.empty() ? "" : absl::StrCat(before_host, host);
    return Fate{code, words, absl::StrCat(child.process().name(), " ", words, where)};
  };
  if (!child.Reached()) return fate(1, "did not start", ": cannot reach ");
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    return fate(kExitBySignal + signal, absl::StrCat("died of a signal (", strsignal(signal), ")"),
                " on ");
  }
  const int code = WEXITSTATUS(wait_status);
  return fate(code, absl::StrCat("exited with code ", code),
              code == kCarrierFailure ? " or lost its connection to " : " on ");
}

class Supervisor {
 public:
  Supervisor(const JobSpec& job, const Plan& plan, const Signals& signals)
      : job_(job),
        plan_(plan),
        signals_(signals),
        restarts_(job.max_restarts, plan.earlier_runs > 0) {
    for (const Process& process : plan_.processes) {
      state_.processes.push_back({ProcessKey(process.cluster.role, process.cluster.index),
                                  process.place.host, std::string(kNotStarted), plan.earlier_runs});
    }
  }

  absl::StatusOr<JobState> Run() {
    absl::Status status = RunOnce();
    while (status.ok() && MayRestartJob()) {
      Report();
      LogWarning("starting the whole job again", restarts_.Spend(Restart::kWhole));
      status = RunOnce();
    }
    if (!status.ok()) state_.End(ExitCode(status), std::string(status.message()));
    SaveState();
    RETURN_IF_ERROR(status);
    Report();
    return state_;
  }

 private:
  const Process& shown() const { return plan_.processes[job_.trainers > 0 ? job_.servers : 0]; }
  JobState::Process& StateOf(const Process& process) {
    state_changed_ = true;
    return state_.processes[&process - plan_.processes.data()];
  }

  absl::Status RunOnce() {
    state_.phase = JobState::Phase::kRunning;
    state_.detail.clear();
    failed_ = nullptr;
    restarted_alone_.clear();
    {
      const DescendantGuard guard;
      RETURN_IF_ERROR(StartAll());
      Watch(Deadline::max(), [&] { return state_.ended() || CountRunning(job_.lead()) == 0; });
      trained_ = !state_.ended();
      Watch(After(kPserverGrace), [&] { return state_.ended() || running_.empty(); });
      if (!state_.ended()) {
        if (!running_.empty()) LogWarning("stopping the pservers, which outlived all trainers");
        state_.End(0);
      }
      Stop();
    }
    for (const auto& [pid, child] : running_) StateOf(child.process()).state = "killed";
    running_.clear();
    FinishRelays();
    return absl::OkStatus();
  }

  absl::Status StartAll() {
    for (const Process& process : plan_.processes) {
      const auto is_logging_in = [&](auto& entry) {
        return entry.second.process().place.host == process.place.host && !entry.second.Reached();
      };
      Watch(Deadline::max(), [&] {
        return state_.ended() || std::ranges::count_if(running_, is_logging_in) < kMaxLogins;
      });
      if (state_.ended()) return absl::OkStatus();
      RETURN_IF_ERROR(Start(process));
    }
    if (job_.servers > 0 && shown().place.carrier.empty()) {
      LogInfo("`shardline status --pid ", running_.begin()->first, "` shows how the job is doing");
    }
    return absl::OkStatus();
  }

  absl::Status Start(const Process& process, bool alone = false) {
    JobState::Process& state = StateOf(process);
    const int restarts = state.restarts += state.state != kNotStarted;
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (restarts > 0 ? 0 : O_TRUNC);
    Descriptor log(open(process.log.c_str(), flags, 0666));
    if (!log.valid()) return BadInput("cannot write ", process.log.string(), ": ", ErrnoText());
    std::vector<Descriptor> ends;
    if (&process == &shown()) {
      FinishRelays();
      for (int target : {STDOUT_FILENO, STDERR_FILENO}) {
        ASSIGN_OR_RETURN(relays_.emplace_back(), Relay::Open(target, log.get()));
        ends.push_back(relays_.back().TakeChildEnd());
      }
    }
    const auto stream = [&](size_t i) { return ends.empty() ? log.get() : ends[i].get(); };
    ASSIGN_OR_RETURN(Child child,
                     Child::Start(job_, plan_, process, {restarts, alone}, stream(0), stream(1)));
    running_.emplace(child.pid(), std::move(child));
    state.state = "running";
    state.host = process.place.host;
    if (!ends.empty()) shown_log_ = std::move(log);
    return absl::OkStatus();
  }

  void FinishRelays() {
    for (Relay& relay : relays_) relay.Finish();
    relays_.clear();
  }

  // Bad input would only be refused again.
  bool MayRestartJob() const {
    return failed_ != nullptr && !trained_ && !interrupted_ &&
           state_.exit_code != ExitCode(BadInput()) && restarts_.Allows(Restart::kWhole);
  }

  // Only pservers keep a job's state for processes that were killed.
  bool MayRestartAlone(const std::vector<const Process*>& gone) {
    if (job_.servers == 0 || trained_ || !restarts_.Allows(Restart::kAlone)) return false;
    const auto none_has_ended = [&](Role role) {
      const auto has_role = [&](const Process* process) { return process->cluster.role == role; };
      return CountRunning(role) + std::ranges::count_if(gone, has_role) == job_.count(role);
    };
    for (const Process* process : gone) {
      // A pserver that has ended had heard the last farewell, and would not be there to rejoin.
      if (process->cluster.role == Role::kTrainer && !none_has_ended(Role::kPserver)) return false;
      restarted_alone_.insert(process->cluster.role);
    }
    // If both roles are new, nobody may be left who knows of the work of a trainer that has
    // finished.
    return restarted_alone_.size() == 1 || none_has_ended(Role::kTrainer);
  }

  bool StartAlone(const Process& process) {
    const absl::Status started = Start(process, /*alone=*/true);
    if (!started.ok()) LogWarning(started.message());
    return started.ok();
  }

  bool RestartAlone(Child& old, const Fate& fate) {
    if (!MayRestartAlone({&old.process()})) return false;
    old.Kill();
    LogWarning(fate.sentence, "; starting it again", restarts_.Spend(Restart::kAlone));
    return StartAlone(old.process());
  }

  // Moves the processes of a lost host to another, as one restart. `ended` is the one that has
  // shown the loss, if any. Returns false if there is no other host.
  bool ReplaceHost(const std::string& host, const Process* ended) {
    if (job_.max_restarts == 0 || state_.ended() || trained_) return false;
    std::vector<pid_t> carriers;
    std::vector<const Process*> gone;
    if (ended != nullptr) gone.push_back(ended);
    for (const auto& [pid, child] : running_) {
      if (child.process().place.host == host) carriers.push_back(pid);
    }
    const absl::StatusOr<bool> moved = plan_.Vacate(job_, host);
    if (!moved.ok()) LogWarning("cannot replace ", host, ": ", moved.status().message());
    if (!moved.value_or(false)) return false;
    for (pid_t pid : carriers) {
      auto carrier = running_.extract(pid);
      carrier.mapped().Abandon();
      gone.push_back(&carrier.mapped().process());
      StateOf(*gone.back()).state = "lost with its host";
    }
    if (gone.empty()) return true;
    // Only with replicas do trainers find a pserver at a new address.
    const auto serves = [](const Process* process) {
      return process->cluster.role == Role::kPserver;
    };
    if ((job_.replicas > 1 || std::ranges::none_of(gone, serves)) && MayRestartAlone(gone)) {
      LogWarning(host, " is lost; starting its processes on ", gone[0]->place.host,
                 restarts_.Spend(Restart::kAlone));
      if (std::ranges::all_of(gone, [&](const Process* process) { return StartAlone(*process); }))
        return true;
    }
    failed_ = gone[0];
    state_.End(1, absl::StrCat(host, " is lost, and ", gone[0]->name(), " with it"));
    return true;
  }

  int CountRunning(Role role) const {
    return std::ranges::count_if(
        running_, [&](auto& entry) { return entry.second.process().cluster.role == role; });
  }

  // Relays output and takes note of signals and exits, until `done()` or the deadline.
  template <typename Done>
  void Watch(Deadline deadline, Done done) {
    while (!done() && Now() < deadline) {
      // Until the last process has ended, the job is not over for anyone who asks.
      if (!state_.ended() && std::exchange(state_changed_, false)) SaveState();
      std::vector<pollfd> watched = {{signals_.fd(), POLLIN}};
      for (const Relay& relay : relays_) watched.push_back({relay.fd(), POLLIN});
      poll(watched.data(), watched.size(), /*milliseconds=*/200);
      for (Relay& relay : relays_) relay.Pump();
      for (auto& [pid, child] : running_) child.Tend();
      while (const std::optional<signalfd_siginfo> info = signals_.Next()) {
        if (info->ssi_signo != SIGCHLD) Interrupt(static_cast<int>(info->ssi_signo));
        // Of several that ended together, the signal names the first.
        if (info->ssi_signo == SIGCHLD) Reap(static_cast<pid_t>(info->ssi_pid));
      }
      Reap(-1);
      for (const std::string& host : hosts_.Tend(plan_)) ReplaceHost(host, /*ended=*/nullptr);
    }
  }

  void Interrupt(int signal) {
    // Not a second SIGTERM, as `timeout` sends one to the process and one to its group.
    impatient_ |= state_.ended() && signal != SIGTERM;
    interrupted_ = true;
    if (state_.ended()) return;
    state_.EndAsStopped(signal, absl::StrCat("on a signal (", strsignal(signal), ")"));
  }

  void Reap(pid_t which) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(which, &status, WNOHANG)) > 0;) {
      auto ended = running_.extract(pid);
      if (ended.empty()) continue;
      const Process& process = ended.mapped().process();
      const Fate fate = FateOf(ended.mapped(), status);
      StateOf(process).state = fate.words;
      if (interrupted_ && failed_ == nullptr && fate.code == kExitBySignal + SIGTERM) {
        wrappers_.push_back(std::move(ended.mapped()));
        continue;
      }
      // Once the job's fate is decided, later exits are only its consequences.
      if (fate.code == 0 || state_.ended()) continue;
      // It has nothing left to lose.
      if (fate.code > kExitBySignal && trained_) continue;
      const bool host_is_lost = !ended.mapped().Reached() ||
                                (fate.code == kCarrierFailure && process.place.closed_port == 0);
      if (host_is_lost && ReplaceHost(std::string(process.place.host), &process)) continue;
      // A shell passes on the death of its child as such a code.
      if (fate.code > kExitBySignal && RestartAlone(ended.mapped(), fate)) continue;
      failed_ = &process;
      state_.End(fate.code, absl::StrCat(fate.sentence, "; its log is ", process.log.string()));
    }
  }

  void Stop() {
    for (auto& [pid, child] : running_) child.Terminate();
    Watch(After(interrupted_ && failed_ == nullptr ? plan_.timeouts.stop : kStopGrace), [&] {
      std::erase_if(wrappers_, [](Child& child) { return !child.HasSurvivors(); });
      return (running_.empty() && wrappers_.empty()) || impatient_;
    });
    for (auto& [pid, child] : running_) child.Kill();
    Watch(After(kStopGrace), [&] { return running_.empty(); });
  }

  void SaveState() const {
    const absl::Status saved = state_.Write(JobState::FileOf(job_.log_dir, job_.id));
    if (!saved.ok()) LogWarning(saved.message());
  }

  void Report() const {
    if (failed_ != nullptr) ShowEndOfLog(*failed_, shown());
    if (state_.exit_code == 0) return;
    LogInfo("stopped the job", failed_ != nullptr ? ", as " : " ", state_.detail);
  }

  const JobSpec& job_;
  Plan plan_;
  const Signals& signals_;
  RestartBudget restarts_;
  HostWatch hosts_;
  Descriptor shown_log_;
  std::vector<Relay> relays_;
  std::map<pid_t, Child> running_;
  // Processes that a request to stop has killed, whose own children may be saving.
  std::vector<Child> wrappers_;
  // Since the whole job was last started.
  std::set<Role> restarted_alone_;
  JobState state_;
  bool state_changed_ = true;
  const Process* failed_ = nullptr;
  // Every trainer has ended well.
  bool trained_ = false;
  bool interrupted_ = false;
  // A second Ctrl-C skips the grace.
  bool impatient_ = false;
};

}  // namespace

absl::StatusOr<JobState> Supervise(const JobSpec& job, const Plan& plan, const Signals& signals) {
  LogInfo("starting ", job.Size(), " as job ", job.id, "; logs are in ", job.log_dir.string());
  if (job.trainers == 0)
    LogInfo("lookups go to ", absl::StrJoin(plan.processes[0].cluster.pservers, ","));
  return Supervisor(job, plan, signals).Run();
}

}  // namespace shardline
