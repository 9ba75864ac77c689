#include "cli/model_command.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: shardline eval MODEL --checkpoint DIR --data PATH [FLAGS]

Evaluates a checkpoint on the validation and test splits, with the settings it was trained with.

Example: shardline eval $0 --checkpoint checkpoints --data demo
)";

}  // namespace

Exit EvalCommand(Arguments arguments) {
  ModelCommand command(Recipe::Task::kEvaluate);
  RETURN_IF_ERROR(command.Select(arguments));
  if (WantsHelp(arguments)) return command.Help(kUsage);
  RETURN_IF_ERROR(command.Parse(arguments));
  return command.RunOnCheckpoint(command.predictions_folder());
}

}  // namespace shardline::cli
