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
  return {.bytes = options.memory_limit_mb > 0 ? options.memory_limit_mb << 20
                                               : MemoryLimit::ShareOf(memory),
          .evict = options.when_full == "evict"};
}

}  // namespace

absl::Status RunPserver(Cluster cluster, const PserverOptions& options) {
  if (cluster.trainers == 0)
    return BadInput("a job without trainers can only run `shardline serve`");
  ASSIGN_OR_RETURN(cluster.credentials, cluster.credentials.ForServing());
  LocalShard shard(cluster, ComputeThreads(), LimitOf(cluster, options));
  if (options.any_command) shard.AcceptAnyCommand();
  Recovery recovery(shard, cluster, options.durability == "checkpoint" ? "" : options.folder,
                    options.durability == "log");
  JobServer server;
  RETURN_IF_ERROR(server.Listen(cluster, cluster.pservers[cluster.index],
                                MakePserverService(shard, recovery, cluster, options),
                                std::make_unique<RowServer>(shard, recovery, cluster, options)));
  std::unique_ptr<MetricsEndpoint> metrics;
  if (options.metrics_port > 0) {
    const auto describe = [&] {
      proto::ShardStatus status = shard.Report().value();
      status.set_restoring(recovery.restoring());
      return status;
    };
    ASSIGN_OR_RETURN(metrics,
                     MetricsEndpoint::Start(HostOf(server.endpoint()),
                                            options.metrics_port + cluster.index, describe));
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
