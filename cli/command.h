// What the subcommands have in common.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/options.h"

namespace shardline::cli {

using Arguments = std::span<const std::string>;
// An exit code, or an error for `main` to report.
using Exit = absl::StatusOr<int>;

// Each takes the arguments after its own name.
Exit TrainCommand(Arguments arguments);
Exit EvalCommand(Arguments arguments);
Exit PredictCommand(Arguments arguments);
Exit ScoreCommand(Arguments arguments);
Exit LaunchCommand(Arguments arguments);
Exit PserverCommand(Arguments arguments);
Exit VoxelizeCommand(Arguments arguments);
Exit InspectCommand(Arguments arguments);
Exit StatusCommand(Arguments arguments);
Exit ExportCommand(Arguments arguments);
Exit ServeCommand(Arguments arguments);

// Sets up the process, runs `command` and reports how it ended.
int Main(int argc, char** argv, absl::FunctionRef<Exit(Arguments)> command);

// Whether --help or -h comes before any `--`.
bool WantsHelp(Arguments arguments);

Exit PrintHelp(std::string_view usage, std::string_view flags);

}  // namespace shardline::cli
