#include "worker/client/job.h"

#include <algorithm>
#include <vector>

#include "cluster/endpoint.h"
#include "common/log.h"
#include "common/machine.h"
#include "server/job_server.h"
#include "server/local_shard.h"
#include "server/service.h"

namespace shardline {

struct Job::Served {
  explicit Served(const Cluster& cluster) : coordinator(cluster) {}

  Coordinator coordinator;
  JobServer server;
  std::optional<std::stop_callback<std::function<void()>>> on_interrupt;
};

Job::Job(Cluster cluster, std::stop_token interrupt, StoreOpener* open_store)
    : cluster_(std::move(cluster)), interrupt_(std::move(interrupt)), open_store_(open_store) {}

Job::~Job() {
  // With no client to leave it, the coordinator would wait for this trainer.
  if (served_ != nullptr && client_ == nullptr)
    served_->coordinator.membership().Fail(Failure("trainer 0 could not join"));
}

absl::Status Job::FindCoordinator() {
  if (cluster_.rendezvous.empty()) {
    return BadInput("the ", cluster_.trainers, " trainers have nowhere to meet: name pservers, or ",
                    "set MASTER_ADDR and MASTER_PORT to trainer 0's address and a free port");
  }
  if (cluster_.rendezvous_is_store && open_store_ == nullptr) {
    return BadInput("under torchrun, trainers need pservers or the library shardline_torch");
  }
  const std::string host = HostOf(cluster_.rendezvous);
  if (cluster_.index == 0) {
    Cluster serving = cluster_;
    ASSIGN_OR_RETURN(serving.credentials, cluster_.credentials.ForServing());
    auto served = std::make_unique<Served>(serving);
    served->server.Add(MakeCoordinatorService(served->coordinator, serving));
    RETURN_IF_ERROR(served->server.Listen(
        serving, cluster_.rendezvous_is_store ? EndpointOf(host, 0) : cluster_.rendezvous));
    served->server.Start(served->coordinator);
    served->on_interrupt.emplace(interrupt_, [&members = served->coordinator.membership()] {
      members.Hurry();
      members.Fail(WithContext(Interruption(), "trainer 0"));
    });
    served_ = std::move(served);
  }
  if (!cluster_.rendezvous_is_store) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const int port,
      SharePortThroughStore(open_store_, cluster_, served_ ? PortOf(served_->server.endpoint()) : 0,
                            interrupt_));
  cluster_.rendezvous = EndpointOf(host, port);
  return absl::OkStatus();
}

absl::Status Job::Join() {
  if (client_ != nullptr) return absl::OkStatus();
  tried_ = true;
  LogInfo(cluster_.Describe());
  if (cluster_.pservers.empty() && !cluster_.alone()) RETURN_IF_ERROR(FindCoordinator());
  ASSIGN_OR_RETURN(client_,
                   cluster_.alone() ? ConnectToOwnShard() : Client::Connect(cluster_, interrupt_));
  return absl::OkStatus();
}

absl::Status Job::Leave(absl::Status outcome) {
  // Whoever is already up should end with the cause, rather than wait for this trainer.
  const bool reachable =
      !cluster_.pservers.empty() || (cluster_.index > 0 && !cluster_.rendezvous_is_store);
  if (!tried_ && reachable) {
    cluster_.timeouts.start = std::min(cluster_.timeouts.start, absl::Seconds(1));
    client_ = Client::Connect(cluster_).value_or(nullptr);
  }
  return client_ == nullptr ? outcome : client_->Close(std::move(outcome));
}

void Job::AwaitOtherTrainers() {
  if (served_ != nullptr) served_->server.outcome().wait();
}

absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnShard(LocalShard** shard) {
  auto own = std::make_unique<LocalShard>(Cluster(), ComputeThreads());
  if (shard != nullptr) *shard = own.get();
  std::vector<std::unique_ptr<Shard>> shards;
  shards.push_back(std::move(own));
  return Client::Connect(Cluster(), std::move(shards));
}

}  // namespace shardline
