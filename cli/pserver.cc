#include "server/pserver.h"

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
  if (WantsHelp(arguments)) return PrintHelp(kUsage, PserverOptions::FlagsHelp());
  ASSIGN_OR_RETURN(const PserverOptions settings, PserverOptions::FromFlags(arguments));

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
