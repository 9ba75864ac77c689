#include "launcher/slurm/slurm_job.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "launcher/job/job.h"
#include "launcher/process/tool.h"

namespace shardline {
namespace {

// The first value of `key`. Those that are read here come before any that holds a user's text.
std::string Field(std::string_view record, std::string_view key) {
  const std::string label = absl::StrCat(" ", key, "=");
  const size_t start = record.find(label);
  if (start == record.npos) return "";
  record.remove_prefix(start + label.size());
  return std::string(record.substr(0, record.find_first_of(" \n")));
}

}  // namespace

std::vector<std::string> SlurmCommand(std::vector<std::string> command,
                                      const std::string& cluster) {
  if (!cluster.empty()) command.insert(command.begin() + 1, "--clusters=" + cluster);
  return command;
}

absl::StatusOr<SlurmJob> SlurmJob::Parse(std::string_view text) {
  SlurmJob job{Field(text, "JobName"), Field(text, "JobState"), Field(text, "Reason")};
  const std::pair<std::string, std::string> exit = absl::StrSplit(Field(text, "ExitCode"), ':');
  int signal = 0;
  if (job.state.empty() || !absl::SimpleAtoi(exit.first, &job.exit_code) ||
      !absl::SimpleAtoi(exit.second, &signal)) {
    return Failure("scontrol gave no state and exit code, but: ", text.substr(0, 200));
  }
  if (signal > 0) job.exit_code = kExitBySignal + signal;
  if (job.reason == "None") job.reason.clear();
  for (std::string_view part : absl::StrSplit(text, "\nJobId=")) {
    const std::string time = Field(part, "PreemptTime");
    job.preempted |= !time.empty() && time != "None";
    if (Field(part, "JobState") == "COMPLETING") job.state = "COMPLETING";
  }
  return job;
}

absl::StatusOr<std::optional<SlurmJob>> SlurmJob::Ask(const std::string& number,
                                                      const std::string& cluster) {
  const absl::StatusOr<std::string> text =
      RunTool({.command = SlurmCommand({"scontrol", "show", "job", number}, cluster)});
  if (absl::StrContains(text.status().message(), "Invalid job id")) return std::nullopt;
  RETURN_IF_ERROR(text.status());
  return Parse(*text);
}

}  // namespace shardline
