#include <array>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/command.h"
#include "common/status.h"
#include "common/version.h"

namespace shardline::cli {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  Exit (*run)(Arguments);
};

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"train", "train a model, alone or as part of a job", TrainCommand},
    {"eval", "evaluate a checkpoint", EvalCommand},
    {"predict", "write a checkpoint's predictions", PredictCommand},
    {"score", "score result files against the ground truth", ScoreCommand},
    {"launch", "start a job here, over ssh, or through Slurm or Kubernetes", LaunchCommand},
    {"pserver", "serve one shard of a job's parameters", PserverCommand},
    {"status", "show how a running job's pservers and trainers are doing", StatusCommand},
    {"export", "write a checkpoint's weights for PyTorch or NumPy", ExportCommand},
    {"serve", "answer lookups in the tables of the latest checkpoint", ServeCommand},
    {"voxelize", "put a point cloud into voxels", VoxelizeCommand},
    {"inspect", "describe a graph, a point cloud or a checkpoint", InspectCommand},
});

std::string Usage() {
  std::string usage = "Usage: shardline COMMAND [--help]\n\nCommands:\n";
  for (const Subcommand& command : kSubcommands) {
    absl::StrAppendFormat(&usage, "  %-9s %s\n", command.name, command.summary);
  }
  return usage;
}

Exit Dispatch(Arguments arguments) {
  if (arguments.empty()) {
    std::cerr << Usage();
    return 2;
  }
  for (const Subcommand& command : kSubcommands) {
    if (command.name == arguments[0]) return command.run(arguments.subspan(1));
  }
  if (arguments[0] == "--version") {
    std::cout << "shardline " << kVersion << '\n';
  } else if (arguments[0] == "help" || WantsHelp(arguments.first(1))) {
    std::cout << Usage();
  } else {
    return BadInput("unknown command '", arguments[0], "'; `shardline --help` lists them");
  }
  return 0;
}

}  // namespace
}  // namespace shardline::cli

int main(int argc, char** argv) {
  return shardline::cli::Main(argc, argv, shardline::cli::Dispatch);
}
