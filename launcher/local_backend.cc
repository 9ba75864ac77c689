#include "launcher/local_backend.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <iostream>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mutex.h"
#include "launcher/process.h"
#include "launcher/relay.h"

namespace shardline {
namespace {

using Process = LocalPlan::Process;

// Between SIGTERM and SIGKILL, for a job that has failed and so has nothing to save.
constexpr absl::Duration kStopGrace = absl::Seconds(5);
// For pservers to end by themselves after the last trainer. Freeing a large table takes a while.
constexpr absl::Duration kPserverGrace = absl::Seconds(10);
constexpr int kTailLines = 10;
constexpr int kExitBySignal = 128;

// Delivers the signals that matter through a descriptor instead of handlers.
absl::StatusOr<Descriptor> TakeOverSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT}) sigaddset(&signals, number);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // Unless under nohup.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Descriptor fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd.valid()) return Failure("cannot watch signals: ", ErrnoText());
  return fd;
}

std::string LastLines(const std::filesystem::path& path, int count) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  const std::string_view text = absl::StripTrailingAsciiWhitespace(file.ok() ? file->bytes() : "");
  size_t start = text.size();
  while (start > 0 && (text[start - 1] != '\n' || --count > 0)) --start;
  return std::string(text.substr(start));
}

// Whether `screen` ends with the error that `line` gives. A process that passes an error on puts
// where it came from in front.
bool ShowsAlready(std::string_view screen, std::string_view line) {
  if (absl::StrContains(screen, line)) return true;
  constexpr std::string_view kError = "shardline: error: ";
  const size_t start = screen.rfind(kError);
  if (start == std::string_view::npos || !absl::ConsumePrefix(&line, kError)) return false;
  const std::string_view shown = screen.substr(start + kError.size());
  return shown.ends_with(line) || line.ends_with(shown);
}

class Supervisor {
 public:
  Supervisor(const JobSpec& job, const LocalPlan& plan) : job_(job), plan_(plan) {}

  absl::StatusOr<int> Run() {
    ASSIGN_OR_RETURN(signals_, TakeOverSignals());
    RETURN_IF_ERROR(RunOnce());
    while (MayRestartJob()) {
      Report();
      LogWarning("starting the whole job again", CountRestart(/*alone=*/false));
      exit_code_.reset();
      failed_ = nullptr;
      verdict_.clear();
      RETURN_IF_ERROR(RunOnce());
    }
    Report();
    return *exit_code_;
  }

 private:
  const Process& shown() const { return plan_.processes[job_.servers]; }

  absl::Status RunOnce() {
    {
      const DescendantGuard guard;
      for (const Process& process : plan_.processes) RETURN_IF_ERROR(Start(process));
      Announce();
      Supervise(Deadline::max(), [&] { return exit_code_ || CountRunning(Role::kTrainer) == 0; });
      trained_ = !exit_code_;
      Supervise(After(kPserverGrace), [&] { return exit_code_ || running_.empty(); });
      if (!exit_code_ && !running_.empty()) {
        LogWarning("stopping the pservers, which outlived all trainers");
      }
      exit_code_ = exit_code_.value_or(0);
      Stop();
    }
    running_.clear();
    FinishRelays();
    return absl::OkStatus();
  }

  void FinishRelays() {
    for (Relay& relay : relays_) relay.Finish();
    relays_.clear();
  }

  absl::Status Start(const Process& process) {
    const int earlier_starts = starts_[&process]++;
    const int flags =
        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (earlier_starts > 0 ? 0 : O_TRUNC);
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
    ASSIGN_OR_RETURN(const pid_t pid, Spawn(job_.command, process.EnvironmentAfter(earlier_starts),
                                            stream(0), stream(1)));
    running_[pid] = &process;
    if (!ends.empty()) shown_log_ = std::move(log);
    return absl::OkStatus();
  }

  void Announce() const {
    if (job_.servers == 0) return;
    LogInfo("`shardline status --pid ", running_.begin()->first, "` shows how the job is doing");
  }

  // A job that fails after a lone restart has usually found that it cannot go on from there, so
  // the two count as one.
  bool HasRestartLeft(bool alone) const {
    return restarts_ < job_.max_restarts || (!alone && last_restart_was_alone_);
  }

  std::string CountRestart(bool alone) {
    if (alone || !last_restart_was_alone_) ++restarts_;
    last_restart_was_alone_ = alone;
    return absl::StrCat(" (restart ", restarts_, " of ", job_.max_restarts, ")");
  }

  // Bad input would only be refused again.
  bool MayRestartJob() const {
    return failed_ != nullptr && !trained_ && !interrupted_ && exit_code_ != ExitCode(BadInput()) &&
           HasRestartLeft(/*alone=*/false);
  }

  // Only pservers keep a job's state for a process that was killed.
  bool RestartAlone(const Process& process, pid_t old, std::string_view fate) {
    if (job_.servers == 0 || trained_ || !HasRestartLeft(/*alone=*/true)) return false;
    // A pserver that has ended had heard the last farewell, and would not be there to rejoin.
    if (process.cluster.role == Role::kTrainer && CountRunning(Role::kPserver) < job_.servers)
      return false;
    kill(-old, SIGKILL);
    LogWarning(fate, "; starting it again", CountRestart(/*alone=*/true));
    const absl::Status started = Start(process);
    if (!started.ok()) LogWarning(started.message());
    return started.ok();
  }

  int CountRunning(Role role) const {
    return std::ranges::count_if(running_,
                                 [&](auto& entry) { return entry.second->cluster.role == role; });
  }

  // Relays output and takes note of signals and exits, until `done()` or the deadline.
  template <typename Done>
  void Supervise(Deadline deadline, Done done) {
    while (!done() && Now() < deadline) {
      std::vector<pollfd> watched = {{signals_.get(), POLLIN}};
      for (const Relay& relay : relays_) watched.push_back({relay.fd(), POLLIN});
      poll(watched.data(), watched.size(), /*milliseconds=*/200);
      for (Relay& relay : relays_) relay.Pump();
      for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) > 0;) {
        if (info.ssi_signo != SIGCHLD) Interrupt(static_cast<int>(info.ssi_signo));
        // Of several that ended together, the signal names the first.
        if (info.ssi_signo == SIGCHLD) Reap(static_cast<pid_t>(info.ssi_pid));
      }
      Reap(-1);
    }
  }

  void Interrupt(int signal) {
    // Not a second SIGTERM, as `timeout` sends one to the process and one to its group.
    impatient_ |= exit_code_.has_value() && signal != SIGTERM;
    interrupted_ = true;
    if (exit_code_) return;
    exit_code_ = kExitBySignal + signal;
    verdict_ = absl::StrCat("stopped the job on a signal (", strsignal(signal), ")");
  }

  void Reap(pid_t which) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(which, &status, WNOHANG)) > 0;) {
      const auto ended = running_.extract(pid);
      if (ended.empty() || status == 0 || exit_code_) continue;
      const Process& process = *ended.mapped();
      const bool killed = WIFSIGNALED(status);
      const int code = killed ? kExitBySignal + WTERMSIG(status) : WEXITSTATUS(status);
      const std::string fate = absl::StrCat(
          process.name(),
          killed ? absl::StrCat(" died of a signal (", strsignal(WTERMSIG(status)), ")")
                 : absl::StrCat(" exited with code ", code));
      // A shell passes on the death of its child as such a code.
      if (code > kExitBySignal && RestartAlone(process, pid, fate)) continue;
      failed_ = &process;
      exit_code_ = code;
      verdict_ = absl::StrCat("stopped the job, as ", fate, "; its log is ", process.log.string());
    }
  }

  void Stop() {
    for (const auto& [pid, process] : running_) {
      kill(-pid, SIGTERM);
      kill(-pid, SIGCONT);
    }
    Supervise(After(interrupted_ && failed_ == nullptr ? plan_.timeouts.stop : kStopGrace),
              [&] { return running_.empty() || impatient_; });
  }

  void Report() const {
    if (failed_ != nullptr &&
        !ShowsAlready(LastLines(shown().log, kTailLines), LastLines(failed_->log, 1))) {
      std::cerr << "The end of " << failed_->name() << "'s log:\n"
                << LastLines(failed_->log, kTailLines) << '\n';
    }
    if (!verdict_.empty()) LogInfo(verdict_);
  }

  const JobSpec& job_;
  const LocalPlan& plan_;
  Descriptor signals_;
  Descriptor shown_log_;
  std::vector<Relay> relays_;
  std::map<pid_t, const Process*> running_;
  // Set when the job's fate is decided; later exits are only its consequences.
  std::optional<int> exit_code_;
  const Process* failed_ = nullptr;
  std::string verdict_;
  std::map<const Process*, int> starts_;
  int restarts_ = 0;
  bool last_restart_was_alone_ = false;
  // Every trainer has ended well.
  bool trained_ = false;
  bool interrupted_ = false;
  // A second Ctrl-C skips the grace.
  bool impatient_ = false;
};

}  // namespace

absl::StatusOr<int> RunLocally(const JobSpec& job, const LocalPlan& plan) {
  RETURN_IF_ERROR(CreateFolder(job.log_dir));
  LogInfo("starting ", job.servers, job.servers == 1 ? " pserver and " : " pservers and ",
          job.trainers, job.trainers == 1 ? " trainer" : " trainers", "; logs are in ",
          job.log_dir.string());
  return Supervisor(job, plan).Run();
}

}  // namespace shardline
