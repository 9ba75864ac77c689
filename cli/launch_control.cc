#include "cli/launch_control.h"

#include <algorithm>
#include <memory>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "cli/report.h"
#include "common/log.h"
#include "launcher/launch.h"

namespace shardline::cli {
namespace {

constexpr size_t kListedJobs = 20;

constexpr std::string_view kStatusUsage = R"(Usage: shardline launch status [JOB] [FLAGS]

Shows the state of a job and of each of its processes. JOB is its id, its name or Slurm's number.
With no JOB, lists your latest jobs.

Example: shardline launch status job-5f3a9c01
)";

constexpr std::string_view kLogsUsage = R"(Usage: shardline launch logs JOB [FLAGS]

Prints the log of one process of a job.

Example: shardline launch logs job-5f3a9c01 --process pserver.1 --follow
)";

constexpr std::string_view kStopUsage = R"(Usage: shardline launch stop JOB

Lets a job save a checkpoint, and returns once it has ended. On Kubernetes it deletes the job's
objects, and with them the logs, but not its volume.

Example: shardline launch stop job-5f3a9c01
)";

absl::StatusOr<std::unique_ptr<JobControl>> AttachTo(const std::vector<std::string>& jobs) {
  if (jobs.size() != 1) return BadInput("name one job; `shardline launch status` lists them");
  ASSIGN_OR_RETURN(const JobRecord record, JobRecord::Find(jobs[0]));
  return Attach(record);
}

Report Describe(const JobRecord& record) {
  return {
      {"id", record.id},
      {"name", record.name},
      {"backend", record.backend},
      {"launched", absl::FormatTime("%Y-%m-%d %H:%M:%S", record.launched, absl::LocalTimeZone())}};
}

Exit ListJobs(bool json) {
  const std::vector<JobRecord> records = JobRecord::List();
  Report jobs = Report::array();
  for (const JobRecord& record : std::span(records).first(std::min(records.size(), kListedJobs))) {
    jobs.push_back(Describe(record));
    if (json) continue;
    absl::PrintF("%s  %-5s  %s  %s\n", jobs.back()["launched"].get<std::string>(), record.backend,
                 record.id, absl::Utf8SafeCEscape(record.name));
  }
  if (json) PrintReport({{"jobs", jobs}}, json);
  return 0;
}

Exit Status(Arguments arguments) {
  Options options;
  bool json = false;
  AddJsonFlag(options, &json);
  if (WantsHelp(arguments)) return PrintHelp(kStatusUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> jobs, options.ParseFlags(arguments));
  if (jobs.empty()) return ListJobs(json);
  ASSIGN_OR_RETURN(const std::unique_ptr<JobControl> control, AttachTo(jobs));
  ASSIGN_OR_RETURN(const JobState state, control->State());
  const JobRecord& record = control->record();
  if (json) {
    Report report = Describe(record);
    report.update(state.ToJson());
    PrintReport(report, json);
    return 0;
  }
  absl::PrintF("job %s on %s: %s", record.id, record.backend, PhaseName(state.phase));
  if (state.ended()) absl::PrintF(", with exit code %d", state.exit_code);
  absl::PrintF("%s\n", state.detail.empty() ? "" : " (" + state.detail + ")");
  for (const JobState::Process& process : state.processes) {
    absl::PrintF("  %s%s: %s%s\n", process.name, process.host.empty() ? "" : " on " + process.host,
                 process.state,
                 process.restarts == 0 ? "" : absl::StrCat(", restart ", process.restarts));
  }
  return 0;
}

bool HasProcess(const JobRecord& record, std::string_view key) {
  for (Role role : {Role::kPserver, Role::kTrainer}) {
    for (int i = 0; i < (role == Role::kPserver ? record.servers : record.trainers); ++i) {
      if (ProcessKey(role, i) == key) return true;
    }
  }
  return false;
}

Exit Logs(Arguments arguments) {
  Options options;
  std::string process;
  bool follow = false;
  options.Add("process", &process,
              "Whose log, such as pserver.1. By default trainer.0, if there is one.");
  options.Add("follow", &follow, "Go on printing until the job has ended.").Alias("f");
  if (WantsHelp(arguments)) return PrintHelp(kLogsUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> jobs, options.ParseFlags(arguments));
  ASSIGN_OR_RETURN(const std::unique_ptr<JobControl> control, AttachTo(jobs));
  const JobRecord& record = control->record();
  if (process.empty()) process = ProcessKey(LeadingRole(record.trainers), 0);
  if (!HasProcess(record, process)) {
    return BadInput("--process: expected pserver.N below ", record.servers, " or trainer.N below ",
                    record.trainers, ", not '", process, "'");
  }
  RETURN_IF_ERROR(follow ? FollowLog(*control, process) : control->ShowLog(process));
  return 0;
}

Exit Stop(Arguments arguments) {
  Options options;
  if (WantsHelp(arguments)) return PrintHelp(kStopUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> jobs, options.ParseFlags(arguments));
  ASSIGN_OR_RETURN(const std::unique_ptr<JobControl> control, AttachTo(jobs));
  RETURN_IF_ERROR(control->Stop());
  LogInfo("job ", control->record().id, " has ended");
  return 0;
}

}  // namespace

auto FindLaunchControl(Arguments arguments) -> Exit (*)(Arguments) {
  if (arguments.empty()) return nullptr;
  if (arguments[0] == "status") return Status;
  if (arguments[0] == "logs") return Logs;
  return arguments[0] == "stop" ? Stop : nullptr;
}

}  // namespace shardline::cli
