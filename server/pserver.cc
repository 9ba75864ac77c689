#include "server/pserver.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <utility>

#include "cluster/endpoint.h"
#include "cluster/stop_signal.h"
#include "common/log.h"
#include "common/machine.h"
#include "server/job_server.h"
#include "server/metrics_endpoint.h"
#include "server/row_server.h"
#include "server/service.h"

namespace shardline {
namespace {

constexpr std::chrono::milliseconds kSignalPoll(50);

MemoryLimit LimitOf(const Cluster& cluster, const PserverOptions& options) {
  const int neighbours = std::ranges::count_if(cluster.pservers, [&](const std::string& other) {
    return HostOf(other) == HostOf(cluster.pservers[cluster.index]);
  });
  const int64_t memory = cluster.memory > 0 ? std::min(cluster.memory, AvailableMemory())
                                            : AvailableMemory() / std::max(1, neighbours);
  const int64_t bytes =
      options.memory_limit_mb > 0 ? options.memory_limit_mb << 20 : MemoryLimit::ShareOf(memory);
  return {.bytes = bytes / cluster.replicas, .evict = options.when_full == "evict"};
}

// Null without replicas.
absl::StatusOr<std::unique_ptr<Replication>> MakeReplication(const Cluster& cluster,
                                                             const PserverOptions& options,
                                                             LocalShard& shard) {
  if (cluster.replicas == 1) return nullptr;
  if (cluster.pservers.size() < 2) return BadInput("--replicas 2 needs two pservers or more");
  if (options.durability != "checkpoint") {
    return BadInput("--replicas 2 takes the place of --durability ", options.durability,
                    "; give only one of them");
  }
  const std::string host = HostOf(cluster.pservers[cluster.index]);
  const auto here = [&](const std::string& endpoint) { return HostOf(endpoint) == host; };
  if (here(cluster.pservers[(cluster.index + 1) % cluster.pservers.size()]) &&
      !std::ranges::all_of(cluster.pservers, here)) {
    LogWarning("both copies of this pserver's share are on ", host,
               "; list the pservers so that neighbours are on different hosts, as `launch "
               "--replicas 2` does");
  }
  Identity own{cluster, shard.shard_tables().limit().evict, Nonce()};
  ASSIGN_OR_RETURN(own.cluster.credentials, WithContext(cluster.credentials.ForCalling(),
                                                        "with replicas, pservers call each other"));
  return std::make_unique<Replication>(std::move(own), shard, shard.shard_tables(), shard.outbox(),
                                       ComputeThreads());
}

}  // namespace

absl::Status RunPserver(Cluster cluster, const PserverOptions& options) {
  if (cluster.trainers == 0)
    return BadInput("a job without trainers can only run `shardline serve`");
  ASSIGN_OR_RETURN(cluster.credentials, cluster.credentials.ForServing());
  if (options.replicas > 0) cluster.replicas = options.replicas;
  LocalShard shard(cluster, ComputeThreads(),
                   {LimitOf(cluster, options), options.push_buffer_mb << 20, cluster.replicas > 1});
  if (options.any_command) shard.AcceptAnyCommand();
  ASSIGN_OR_RETURN(const auto replication, MakeReplication(cluster, options, shard));
  Recovery recovery(shard, cluster, options.durability == "checkpoint" ? "" : options.folder,
                    options.durability == "log", replication.get());
  JobServer server;
  server.Add(MakePserverService(shard, recovery, cluster, options));
  server.Add(std::make_unique<RowServer>(shard, recovery, cluster, options));
  if (replication != nullptr) server.Add(*replication);
  RETURN_IF_ERROR(server.Listen(cluster, cluster.pservers[cluster.index]));
  std::unique_ptr<MetricsEndpoint> metrics;
  if (options.metrics_port > 0) {
    ASSIGN_OR_RETURN(metrics, MetricsEndpoint::Start(
                                  HostOf(server.endpoint()), options.metrics_port + cluster.index,
                                  std::bind_front(&Recovery::Report, &recovery)));
  }
  RETURN_IF_ERROR(recovery.Begin(std::bind_front(&JobServer::SetReady, &server)));
  server.Start(shard, std::bind_front(&Recovery::End, &recovery));
  CatchStopSignal();
  LogInfo(cluster.Describe());

  const auto& outcome = server.outcome();
  std::optional<Deadline> stop_by;
  while (outcome.wait_for(kSignalPoll) != std::future_status::ready) {
    if (!StopSignalled()) continue;
    if (!stop_by) {
      stop_by = After(cluster.timeouts.stop);
      shard.AskTrainersToStop();
      shard.membership().Hurry();
      if (!shard.membership().AllHaveJoined())
        shard.membership().Fail(Failure("got SIGTERM before all trainers had joined"));
    } else if (Now() > *stop_by) {
      shard.membership().Fail(Failure("the trainers did not end within ", cluster.timeouts.stop,
                                      " of SIGTERM (SHARDLINE_STOP_TIMEOUT)"));
    }
  }
  RETURN_IF_ERROR(outcome.get());
  if (shard.left_unfinished()) RETURN_IF_ERROR(cluster.OutcomeOfStop());
  int64_t rows = 0;
  for (const auto& table : shard.tables()) rows += table->rows();
  LogInfo("all trainers have finished; this pserver held ", rows, " rows");
  return absl::OkStatus();
}

}  // namespace shardline
