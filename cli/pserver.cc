#include "server/pserver.h"

#include "absl/strings/str_split.h"
#include "cli/command.h"
#include "common/status.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline pserver [FLAGS]
       shardline-pserver [FLAGS]

Serves one shard for any model until all trainers have finished. Variables say which shard.

Example: PADDLE_PSERVERS=127.0.0.1 PADDLE_PORT=6184 PADDLE_TRAINERS_NUM=2 shardline-pserver
)";

}  // namespace

Exit PserverCommand(Arguments arguments) {
  Options options;
  PserverOptions settings;
  std::string folder = ".";
  std::string read_from;
  options.Add("folder", &folder,
              "Checkpoints must be below this folder. The journal goes there too.");
  options.Add("read_from", &read_from,
              "Other places to read checkpoints and graphs from, with colons between them.");
  settings.AddTo(options);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options);
  RETURN_IF_ERROR(ParseOnlyFlags(options, arguments));
  if (folder.empty()) return BadInput("--folder must name a folder");
  settings.folder = folder;
  for (std::string_view path : absl::StrSplit(read_from, ':', absl::SkipEmpty())) {
    settings.inputs.emplace_back(path);
  }

  Environment environment = CurrentEnvironment();
  if (!Variables(environment).Peek({"TRAINING_ROLE", "TF_CONFIG"}).set()) {
    environment["TRAINING_ROLE"] = "PSERVER";
  }
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(environment));
  if (cluster.role != Role::kPserver) {
    return BadInput("this command can only be a pserver, not ", cluster.Describe());
  }
  RETURN_IF_ERROR(RunPserver(cluster, settings));
  return 0;
}

}  // namespace shardline::cli
