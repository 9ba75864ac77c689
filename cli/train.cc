#include <filesystem>
#include <limits>

#include "cli/model_command.h"
#include "cli/report.h"
#include "common/log.h"
#include "worker/training.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline train MODEL --data PATH [FLAGS]

Trains a model, saves it and evaluates it. Environment variables make the process a pserver or one
of several trainers; with none it trains alone. `shardline train MODEL --help` adds a model's flags.

Example: shardline train $0 --data demo --epochs 3
)";

Exit StartTrainers(const ModelCommand& command, Arguments arguments) {
  std::vector<std::string> launch = {"--trainers",
                                     absl::StrCat(command.LocalTrainers()),
                                     "--log_dir=" + command.log_dir(),
                                     "--",
                                     std::filesystem::read_symlink("/proc/self/exe"),
                                     "train"};
  launch.insert(launch.end(), arguments.begin(), arguments.end());
  return LaunchCommand(launch);
}

absl::Status PrepareResume(ModelCommand& command) {
  std::string& resume = command.loop.resume;
  if (resume == "auto") {
    resume = Checkpoint::ExistsAt(command.loop.output) ? command.loop.output : "";
    if (resume.empty()) LogInfo("no checkpoint in ", command.loop.output, " yet; starting afresh");
  }
  if (resume.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(resume));
  resume = checkpoint.folder();
  return command.Adopt(checkpoint);
}

absl::StatusOr<Report> TrainAndReport(const ModelCommand& command, Model& model, Job& job) {
  ASSIGN_OR_RETURN(const TrainResult result,
                   Train(model, job, command.loop, command.SettingsToSave()));
  Report report = {{"mode", command.loop.mode},
                   {"steps", result.steps},
                   {"skipped_steps", result.skipped_steps},
                   {"loss", result.loss}};
  if (result.stopped) report["stopped"] = true;
  for (const auto& [name, value] : result.metrics) report[name] = value;
  report["checkpoint"] = result.checkpoint;
  report["weights_sha256"] = result.weights_sha256;
  return report;
}

}  // namespace

Exit TrainCommand(Arguments arguments) {
  ModelCommand command(Recipe::Task::kTrain);
  RETURN_IF_ERROR(command.Select(arguments));
  command.loop.AddTrainingTo(command.options);
  if (WantsHelp(arguments)) return command.Help(kUsage);
  RETURN_IF_ERROR(command.Parse(arguments));
  if (command.LocalTrainers() > 1) return StartTrainers(command, arguments);
  // Asking for steps overrides a number of epochs that was not asked for in the same way.
  if (command.loop.steps > 0 &&
      command.options.SourceOf("steps") > command.options.SourceOf("epochs")) {
    command.loop.epochs = std::numeric_limits<int>::max();
  }
  const auto prepare = [&] {
    RETURN_IF_ERROR(PrepareResume(command));
    return command.loop.Resolve(command.cluster, command.options);
  };
  return command.Run(prepare,
                     [&](Model& model, Job& job) { return TrainAndReport(command, model, job); });
}

}  // namespace shardline::cli
