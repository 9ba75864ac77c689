#include "launcher/process/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/descriptor.h"
#include "common/file.h"
#include "common/mutex.h"
#include "common/status.h"

namespace shardline {
namespace {

// A process stuck in the kernel may not die even when killed.
constexpr absl::Duration kReapTimeout = absl::Seconds(10);

// execvp blames permissions for a missing program if it could not search one of the folders.
bool IsMissingFromPath(const std::string& program, const Environment& environment) {
  const auto path = environment.find("PATH");
  if (program.find('/') != program.npos || path == environment.end()) return false;
  const std::vector<std::string_view> folders = absl::StrSplit(path->second, ':');
  return std::ranges::none_of(folders, [&](std::string_view folder) {
    return IsFile(std::filesystem::path(folder) / program);
  });
}

// The null-terminated form that exec takes.
std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

// The fields of /proc/PID/stat from the state on, or none if there is no such process.
std::vector<std::string> StatOf(pid_t pid) {
  std::string stat;
  if (!std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), stat, '\0')) return {};
  // "pid (name) state parent ...", where the name may hold anything.
  return absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
}

// The places of some of those fields.
enum StatField { kState, kParent, kGroup };

// The processes whose `field` is `value`, with all of their fields.
std::map<pid_t, std::vector<std::string>> ProcessesWith(StatField field, pid_t value) {
  std::map<pid_t, std::vector<std::string>> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid)) continue;
    std::vector<std::string> stat = StatOf(pid);
    if (stat.size() > kGroup && stat[field] == absl::StrCat(value)) found[pid] = std::move(stat);
  }
  return found;
}

std::set<pid_t> Children() {
  std::set<pid_t> children;
  for (const auto& [pid, stat] : ProcessesWith(kParent, getpid())) children.insert(pid);
  return children;
}

}  // namespace

absl::StatusOr<std::filesystem::path> OwnProgram() {
  std::error_code error;
  std::filesystem::path program;
  if (*program_invocation_name == '/')
    program = std::filesystem::canonical(program_invocation_name, error);
  if (program.empty()) program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return Failure("cannot find this program's file: ", error.message());
  return program;
}

std::string BirthOf(pid_t pid) {
  constexpr size_t kTicksSinceBoot = 19;
  const std::vector<std::string> stat = StatOf(pid);
  if (stat.size() <= kTicksSinceBoot || stat[0] == "Z") return "";
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return absl::StrCat(boot, "+", stat[kTicksSinceBoot]);
}

std::vector<GroupMember> MembersOf(pid_t group) {
  std::vector<GroupMember> members;
  for (const auto& [pid, stat] : ProcessesWith(kGroup, group)) {
    if (stat[kState] == "Z") continue;
    std::error_code gone;
    const bool helper = pid != group && std::filesystem::equivalent(
                                            absl::StrCat("/proc/", pid, "/exe"),
                                            absl::StrCat("/proc/", stat[kParent], "/exe"), gone);
    members.push_back({pid, stat[kState] == "T", helper});
  }
  return members;
}

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command, const Environment& environment,
                            const std::string& folder, Streams streams) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : environment) settings.push_back(absl::StrCat(name, "=", value));
  const std::vector<char*> argv = Pointers(command);
  std::vector<char*> envp = Pointers(settings);

  // Closes unused if exec succeeds, and otherwise brings back its errno.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failure("cannot make a pipe: ", ErrnoText());
  const Descriptor report(ends[0]);
  Descriptor reporter(ends[1]);

  const pid_t launcher = getpid();
  const pid_t pid = fork();
  if (pid < 0) return Failure("cannot start a process: ", ErrnoText());
  if (pid == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    std::signal(SIGPIPE, SIG_DFL);
    dup2(streams.input >= 0 ? streams.input : open("/dev/null", O_RDONLY | O_CLOEXEC),
         STDIN_FILENO);
    dup2(streams.output, STDOUT_FILENO);
    dup2(streams.errors, STDERR_FILENO);
    environ = envp.data();
    if (folder.empty() || chdir(folder.c_str()) == 0) execvp(argv[0], argv.data());
    const int error = errno;
    _exit(write(reporter.get(), &error, sizeof(error)) < 0 ? 1 : 127);
  }

  reporter = Descriptor();
  int error = 0;
  if (read(report.get(), &error, sizeof(error)) <= 0) return pid;
  waitpid(pid, nullptr, 0);
  errno = error == EACCES && IsMissingFromPath(command[0], environment) ? ENOENT : error;
  return BadInput("cannot run ", command[0], ": ", ErrnoText());
}

DescendantGuard::DescendantGuard() : inherited_(Children()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

DescendantGuard::~DescendantGuard() {
  // Killing one generation hands over the next.
  for (const Deadline deadline = After(kReapTimeout); Now() < deadline;) {
    std::set<pid_t> children = Children();
    for (pid_t pid : inherited_) children.erase(pid);
    if (children.empty()) break;
    for (pid_t pid : children) kill(pid, SIGKILL);
    absl::SleepFor(absl::Milliseconds(5));
    for (pid_t pid : children) waitpid(pid, nullptr, WNOHANG);
  }
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

}  // namespace shardline
