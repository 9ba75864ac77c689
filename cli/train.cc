#include <filesystem>
#include <optional>

#include "cli/model_command.h"
#include "cli/report.h"
#include "launcher/process/process.h"
#include "worker/loop/resume.h"
#include "worker/loop/training.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline train MODEL --data PATH [FLAGS]

Trains a model, saves it and evaluates it. Environment variables make the process a pserver or one
of several trainers; with none it trains alone. `shardline train MODEL --help` adds a model's flags.

Example: shardline train $0 --data demo --epochs 3
)";

Exit StartTrainers(const ModelCommand& command, Arguments arguments) {
  ASSIGN_OR_RETURN(const std::filesystem::path program, OwnProgram());
  std::vector<std::string> launch = {"--trainers",
                                     absl::StrCat(command.LocalTrainers()),
                                     "--log_dir=" + command.log_dir(),
                                     "--",
                                     program,
                                     "train"};
  launch.insert(launch.end(), arguments.begin(), arguments.end());
  return LaunchCommand(launch);
}

absl::StatusOr<Report> TrainAndReport(const ModelCommand& command, Model& model, Job& job) {
  ASSIGN_OR_RETURN(const TrainResult result,
                   Train(model, job, command.loop, command.SettingsToSave()));
  if (result.stopped) RETURN_IF_ERROR(job.cluster().OutcomeOfStop());
  Report report = {{"mode", command.loop.mode},
                   {"steps", result.steps},
                   {"skipped_steps", result.skipped_steps},
                   {"loss", result.loss}};
  if (result.lost_pushes > 0) report["lost_pushes"] = result.lost_pushes;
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
  const auto prepare = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Checkpoint> resumed,
                     ResolveResume(command.loop, command.cluster));
    if (resumed) {
      RETURN_IF_ERROR(command.Adopt(*resumed));
    } else if (!command.loop.warm_start.empty()) {
      ASSIGN_OR_RETURN(const Checkpoint start, Checkpoint::Open(command.loop.warm_start));
      command.AdoptDerived(start);
    }
    return command.loop.Resolve(command.cluster, command.options);
  };
  return command.Run(prepare,
                     [&](Model& model, Job& job) { return TrainAndReport(command, model, job); });
}

}  // namespace shardline::cli
