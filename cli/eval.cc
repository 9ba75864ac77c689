#include "cli/model_command.h"
#include "cli/report.h"
#include "worker/training.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: shardline eval MODEL --checkpoint DIR --data PATH [FLAGS]

Evaluates a checkpoint on the validation and test splits, with the settings it was trained with.

Example: shardline eval graphsage --checkpoint checkpoints --data demo
)";

}  // namespace

Exit EvalCommand(Arguments arguments) {
  ModelCommand command;
  std::string path;
  command.options.Add("checkpoint", &path, "A checkpoint, or a folder of them to take the latest.");
  RETURN_IF_ERROR(command.Select(arguments));
  if (WantsHelp(arguments)) return PrintHelp(kUsage, command.options);
  // Accepted, though of no use here, so that the config file of the training run serves again.
  command.loop.AddTrainingTo(command.options);
  RETURN_IF_ERROR(command.Parse(arguments));
  if (path.empty()) return BadInput("name the weights to evaluate with --checkpoint");

  Report report;
  const auto prepare = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
    path = checkpoint.folder();
    report = {{"checkpoint", path}, {"step", checkpoint.step()}};
    return command.Adopt(checkpoint);
  };
  return command.Run(prepare, [&](Model& model, Job& job) -> absl::StatusOr<Report> {
    ASSIGN_OR_RETURN(const Metrics metrics, Evaluate(model, job, command.loop, path));
    for (const auto& [name, value] : metrics) report[name] = value;
    return report;
  });
}

}  // namespace shardline::cli
