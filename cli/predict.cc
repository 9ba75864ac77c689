#include "cli/model_command.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: shardline predict MODEL --checkpoint DIR --data PATH --output DIR [FLAGS]

Writes a checkpoint's predictions for all of the data, and scores whatever has labels.

Example: shardline predict $0 --checkpoint checkpoints --data demo --output predictions
)";

}  // namespace

Exit PredictCommand(Arguments arguments) {
  ModelCommand command(Recipe::Task::kPredict);
  std::string output;
  command.options.Add("output", &output, "The folder for the predictions.");
  RETURN_IF_ERROR(command.Select(arguments));
  if (WantsHelp(arguments)) return command.Help(kUsage);
  RETURN_IF_ERROR(command.Parse(arguments));
  // The `output` of a training run's config file is its folder of checkpoints.
  if (command.options.SourceOf("output") != Source::kFlag) output = command.predictions_folder();
  if (output.empty()) return BadInput("name a folder for the predictions with --output");
  return command.RunOnCheckpoint(output);
}

}  // namespace shardline::cli
