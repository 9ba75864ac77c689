#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "cli/command.h"
#include "common/machine.h"
#include "common/routing.h"
#include "common/status.h"
#include "launcher/local_backend.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline launch [FLAGS] -- PROGRAM [ARGUMENTS]

Runs PROGRAM once for each pserver and trainer, with the variables that give each its role. Shows
trainer 0's output. Ctrl-C, or a failure with no restarts left, stops all of them.

Example: shardline launch --servers 2 --trainers 2 -- shardline train graphsage --data demo
)";

std::string ShellQuoted(const std::string& word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-./:,", c);
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

void PrintPlan(const JobSpec& job, const LocalPlan& plan, const Environment& inherited) {
  std::cout << "# The job's token and certificates are left out.\n";
  for (const LocalPlan::Process& process : plan.processes) {
    std::cout << "# " << process.name() << "\nenv";
    for (const auto& [name, value] : process.EnvironmentAfter(0)) {
      if (Credentials::IsVariable(name)) continue;
      if (inherited.contains(name) && inherited.at(name) == value) continue;
      std::cout << ' ' << name << '=' << ShellQuoted(value);
    }
    for (const std::string& word : job.command) std::cout << ' ' << ShellQuoted(word);
    std::cout << '\n';
  }
}

}  // namespace

Exit LaunchCommand(Arguments arguments) {
  Options options;
  JobSpec job;
  std::string backend = "local";
  std::string log_dir;
  bool dry_run = false;
  options.Add("servers", &job.servers, "How many pservers to start.").Range(0, kBuckets);
  options.Add("trainers", &job.trainers, "How many trainers to start.").Range(1, 1024);
  options
      .Add("max_restarts", &job.max_restarts,
           "How often to start a lost process again, or if need be the whole job.")
      .Range(0);
  options.Add("tls", &job.tls,
              "Encrypt the calls to pservers, with a certificate made for the job.");
  options.Add("backend", &backend, "Where to run them.").OneOf({"local"});
  options.Add("log_dir", &log_dir, "The folder for their logs. By default a new one in logs/.");
  options.Add("dry_run", &dry_run, "Print the commands instead of running them.");
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options);

  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes == arguments.end() || dashes + 1 == arguments.end()) {
    return BadInput("put the program to run after --, as in: launch --servers 2 -- PROGRAM");
  }
  RETURN_IF_ERROR(ParseOnlyFlags(options, {arguments.begin(), dashes}));
  job.command.assign(dashes + 1, arguments.end());
  job.log_dir = log_dir;
  if (log_dir.empty()) {
    job.log_dir = absl::StrCat(
        absl::FormatTime("logs/%Y%m%d-%H%M%S-", absl::Now(), absl::LocalTimeZone()), getpid());
  }

  const Environment inherited = CurrentEnvironment();
  ASSIGN_OR_RETURN(const LocalPlan plan, LocalPlan::Create(job, inherited, AvailableCores()));
  if (!dry_run) return RunLocally(job, plan);
  PrintPlan(job, plan, inherited);
  return 0;
}

}  // namespace shardline::cli
