#include "server/pserver.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <utility>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/stop_signal.h"
#include "grpcpp/health_check_service_interface.h"
#include "rpc/channel.h"
#include "server/local_shard.h"
#include "server/metrics_endpoint.h"
#include "server/service.h"

namespace shardline {
namespace {

// How long the last answers have to reach their trainers before open calls are cancelled.
constexpr std::chrono::seconds kShutdownGrace(2);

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

struct Pserver::Parts {
  Parts(const Cluster& cluster, const PserverOptions& options)
      : shard(cluster, cluster.pservers.empty() ? 1 : ComputeThreads(), LimitOf(cluster, options)),
        recovery(shard, cluster, options.durability == "checkpoint" ? "" : options.folder,
                 options.durability == "log"),
        service(shard, recovery, cluster, options) {
    if (options.any_command) shard.AcceptAnyCommand();
  }

  absl::Status Serve() {
    absl::Status status = shard.AwaitEnd();
    recovery.End(status);
    shard.membership().AwaitDepartures();
    server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    return status;
  }

  LocalShard shard;
  Recovery recovery;
  ShardService service;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<MetricsEndpoint> metrics;
  int port = 0;
  // Last, as its destructor waits for Serve.
  std::future<absl::Status> outcome;
};

absl::StatusOr<std::unique_ptr<Pserver>> Pserver::Start(Cluster cluster,
                                                        const std::string& called_at,
                                                        const PserverOptions& options) {
  ASSIGN_OR_RETURN(cluster.credentials, cluster.credentials.ForServing());
  const std::string endpoint = EndpointOf(
      cluster.listen_host.empty() ? ListeningHostFor(HostOf(called_at)) : cluster.listen_host,
      PortOf(called_at));
  auto parts = std::make_unique<Parts>(cluster, options);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  ListenOn(endpoint, cluster.credentials, cluster.timeouts.heartbeat, builder, &parts->port);
  builder.RegisterService(&parts->service);
  // Keep idle threads rather than start one for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 4 + cluster.trainers);
  parts->server = builder.BuildAndStart();
  if (parts->server == nullptr) {
    return Failure(
        "cannot listen on ", endpoint, ": the port is in use, or the address is not this machine's",
        cluster.credentials.key.empty() ? "" : ", or the TLS key is not the certificate's");
  }
  if (options.metrics_port > 0) {
    ASSIGN_OR_RETURN(
        parts->metrics,
        MetricsEndpoint::Start(HostOf(endpoint), options.metrics_port + cluster.index,
                               [&service = parts->service] { return service.Describe(); }));
  }
  RETURN_IF_ERROR(parts->recovery.Begin([health = parts->server->GetHealthCheckService()](
                                            bool ready) { health->SetServingStatus(ready); }));
  parts->outcome = std::async(std::launch::async, &Parts::Serve, parts.get());
  return std::unique_ptr<Pserver>(new Pserver(std::move(parts)));
}

Pserver::Pserver(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Pserver::~Pserver() = default;

void Pserver::AwaitEnd() { parts_->outcome.wait(); }
int Pserver::port() const { return parts_->port; }
void Pserver::Fail(const absl::Status& cause) { parts_->shard.membership().Fail(cause); }
void Pserver::Hurry() { parts_->shard.membership().Hurry(); }

absl::Status RunPserver(const Cluster& cluster, const PserverOptions& options) {
  ASSIGN_OR_RETURN(const auto pserver,
                   Pserver::Start(cluster, cluster.pservers[cluster.index], options));
  CatchStopSignal();
  LogInfo(cluster.Describe());
  LocalShard& shard = pserver->parts_->shard;
  std::future<absl::Status>& outcome = pserver->parts_->outcome;
  std::optional<Deadline> stop_by;
  while (outcome.wait_for(kSignalPoll) != std::future_status::ready) {
    if (!StopSignalled()) continue;
    if (!stop_by) {
      stop_by = After(cluster.timeouts.stop);
      shard.AskTrainersToStop();
      pserver->Hurry();
      if (!shard.membership().AllHaveJoined())
        pserver->Fail(Failure("got SIGTERM before all trainers had joined"));
    } else if (Now() > *stop_by) {
      pserver->Fail(Failure("the trainers did not end within ", cluster.timeouts.stop,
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
