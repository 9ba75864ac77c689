#include "server/serving/serve.h"

#include "cli/command.h"
#include "cluster/endpoint.h"
#include "common/limits.h"
#include "common/options.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline serve CHECKPOINTS [FLAGS]
Answers lookups in the sparse tables of a folder's latest checkpoint, and moves on to each new one,
until it is stopped. `shardline.connect` is its client. A pserver's role variables, which `launch
--trainers 0` sets, take the place of --host, --port, --shard and --shards.
Example: shardline serve checkpoints --port 6174
)";

absl::Status PlaceByVariables(const Cluster& cluster, const Options& options,
                              ServeOptions& serving) {
  if (cluster.role != Role::kPserver)
    return BadInput("`serve` has no trainers; launch it with --trainers 0");
  for (const char* name : {"host", "port", "shard", "shards"}) {
    if (options.SourceOf(name) == Source::kFlag)
      return BadInput("--", name, " has no effect, as this is ", cluster.Describe());
  }
  serving.endpoint = cluster.pservers[cluster.index];
  serving.place = {cluster.index, static_cast<int>(cluster.pservers.size())};
  return absl::OkStatus();
}

}  // namespace

Exit ServeCommand(Arguments arguments) {
  Options options;
  ServeOptions serving;
  std::string host = "127.0.0.1";
  int port = 6174;
  options.Add("host", &host, "The address to listen on. 0.0.0.0 lets other machines call.");
  options.Add("port", &port, "0 takes any free one, and logs it.").Range(0, 65535);
  options.Add("shard", &serving.place.index, "Which part of the rows to hold, counted from 0.")
      .Range(0);
  options.Add("shards", &serving.place.count, "How many pservers share the rows.")
      .Range(1, kMaxPservers);
  options
      .Add("metrics_port", &serving.metrics_port,
           "Pserver i serves Prometheus metrics on this port plus i. 0 serves none.")
      .Range(0, 65535);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() != 1) return BadInput("serve takes one folder of checkpoints");
  if (serving.place.index >= serving.place.count)
    return BadInput("--shard must be below --shards, which is ", serving.place.count);
  serving.checkpoints = paths[0];
  serving.endpoint = EndpointOf(host, port);

  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  if (!cluster.pservers.empty()) RETURN_IF_ERROR(PlaceByVariables(cluster, options, serving));
  RETURN_IF_ERROR(Serve(cluster, serving));
  return 0;
}

}  // namespace shardline::cli
