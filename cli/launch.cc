#include "launcher/launch.h"

#include <algorithm>
#include <iostream>

#include "cli/command.h"
#include "cli/launch_control.h"
#include "common/status.h"
#include "common/text_file.h"
#include "launcher/job/job_options.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline launch [FLAGS] -- PROGRAM [ARGUMENTS]
       shardline launch JOB.yaml [FLAGS]
       shardline launch status|logs|stop JOB

Runs PROGRAM once for each pserver and trainer, with the variables that give each its role: here, over
ssh, or through Slurm or Kubernetes. Shows trainer 0's output, and exits with the job's code. Ctrl-C,
or a failure with no restarts left, stops all of them. A job file's keys are these flags, which beat it.

Example: shardline launch --servers 2 --trainers 2 -- shardline train graphsage --data demo
)";

}  // namespace

Exit LaunchCommand(Arguments arguments) {
  if (const auto control = FindLaunchControl(arguments)) return control(arguments.subspan(1));
  Options options;
  JobOptions job_options;
  bool dry_run = false;
  bool show_secrets = false;
  job_options.AddTo(options);
  options.Add("dry_run", &dry_run, "Print what would be run or submitted, and do nothing.");
  options.Add("show_secrets", &show_secrets,
              "Put the token and keys into that, so that it can be used.");
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());

  const auto dashes = std::ranges::find(arguments, "--");
  const std::vector<std::string> command(dashes + (dashes != arguments.end()), arguments.end());
  ASSIGN_OR_RETURN(const std::vector<std::string> files,
                   options.ParseFlags({arguments.begin(), dashes}));
  if (files.size() > 1) {
    return BadInput("unexpected argument '", files[1], "'; put the program to run after --");
  }
  if (!files.empty()) {
    ASSIGN_OR_RETURN(const Text text, WithContext(ReadText(files[0]), "the job file"));
    RETURN_IF_ERROR(options.ParseYaml(text.view, files[0]));
  }
  const absl::StatusOr<JobSpec> finished =
      job_options.Finish(options, command, CurrentEnvironment());
  ASSIGN_OR_RETURN(const JobSpec job, files.empty() ? finished : WithContext(finished, files[0]));
  if (!dry_run) return Launch(job);
  ASSIGN_OR_RETURN(const std::string text, DryRun(job, show_secrets));
  std::cout << text;
  return 0;
}

}  // namespace shardline::cli
