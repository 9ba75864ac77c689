#include "server/pserver.h"

#include <chrono>
#include <memory>

#include "common/channel.h"
#include "common/log.h"
#include "common/machine.h"
#include "server/local_shard.h"
#include "server/service.h"

namespace shardline {
namespace {

// How long the last answers have to reach their trainers before open calls are cancelled.
constexpr std::chrono::seconds kShutdownGrace(2);

}  // namespace

absl::Status RunPserver(const Cluster& cluster, const PserverOptions& options) {
  const std::string& endpoint = cluster.pservers[cluster.index];
  LocalShard shard(cluster, ComputeThreads());
  ShardService service(shard, options.push_buffer_mb << 20, cluster.timeouts.progress);
  grpc::ServerBuilder builder;
  ListenOn(endpoint, cluster.timeouts.heartbeat, builder);
  builder.RegisterService(&service);
  // Keep idle threads rather than start one for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 4 + cluster.trainers);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return Failure("cannot listen on ", endpoint,
                   ": the port is in use, or the address is not this machine's");
  }
  LogInfo(cluster.Describe());

  absl::Status outcome = shard.AwaitEnd();
  shard.membership().AwaitDepartures();
  server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  if (outcome.ok()) {
    int64_t rows = 0;
    for (const auto& table : shard.tables()) rows += table->rows();
    LogInfo("all trainers have finished; this pserver held ", rows, " rows");
  }
  return outcome;
}

}  // namespace shardline
