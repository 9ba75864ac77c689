#include <algorithm>
#include <filesystem>
#include <limits>
#include <optional>

#include "cli/model_command.h"
#include "cli/report.h"
#include "common/log.h"
#include "worker/run_record.h"
#include "worker/training.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline train MODEL --data PATH [FLAGS]

Trains a model, saves it and evaluates it. Environment variables make the process a pserver or one
of several trainers; with none it trains alone. `shardline train MODEL --help` adds a model's flags.

Example: shardline train $0 --data demo --epochs 3
)";

// For a scheduler that starts a process again only if it fails.
constexpr std::string_view kStopFails = "SHARDLINE_STOP_FAILS";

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

// Whether the launcher has started this process again since its job saved a checkpoint.
bool HasOwnCheckpoint(const ModelCommand& command) {
  return command.cluster.restarts > 0 &&
         std::ranges::any_of(ListCheckpoints(command.loop.output), [&](const auto& path) {
           const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
           return checkpoint.ok() && RunRecord::JobOf(*checkpoint) == command.cluster.job;
         });
}

// Takes the newest checkpoint whose manifest is whole, with the older ones of its run in reserve.
absl::Status ResumeFromOutput(ModelCommand& command) {
  TrainOptions& loop = command.loop;
  loop.resume.clear();
  std::optional<Checkpoint> newest;
  absl::Status damage;
  for (const std::filesystem::path& path : ListCheckpoints(loop.output)) {
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
    if (newest) {
      const bool same_run =
          checkpoint.ok() && RunRecord::IdOf(*checkpoint) == RunRecord::IdOf(*newest);
      if (same_run) loop.resume_fallbacks.push_back(checkpoint->folder());
    } else if (checkpoint.ok()) {
      newest = *checkpoint;
    } else {
      LogWarning(checkpoint.status().message(), "; falling back to the checkpoint before");
      damage.Update(checkpoint.status());
    }
  }
  if (!newest) {
    if (damage.ok()) LogInfo("no checkpoint in ", loop.output, " yet; starting afresh");
    return WithContext(damage, absl::StrCat("no checkpoint in ", loop.output, " is whole"));
  }
  loop.resume = newest->folder();
  return command.Adopt(*newest);
}

absl::Status PrepareResume(ModelCommand& command) {
  std::string& resume = command.loop.resume;
  if (resume == "auto" || HasOwnCheckpoint(command)) return ResumeFromOutput(command);
  if (resume.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(resume));
  resume = checkpoint.folder();
  return command.Adopt(checkpoint);
}

absl::StatusOr<Report> TrainAndReport(const ModelCommand& command, Model& model, Job& job) {
  ASSIGN_OR_RETURN(const TrainResult result,
                   Train(model, job, command.loop, command.SettingsToSave()));
  if (result.stopped && Variables(CurrentEnvironment()).Peek({kStopFails}).value == "1") {
    return Failure("stopped before the end, which ", kStopFails, " makes a failure");
  }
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
