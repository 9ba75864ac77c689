#include "worker/client/job.h"

#include <algorithm>
#include <vector>

#include "cluster/endpoint.h"
#include "common/log.h"
#include "common/machine.h"
#include "server/local_shard.h"
#include "server/pserver.h"

namespace shardline {

Job::Job(Cluster cluster, std::stop_token interrupt)
    : cluster_(std::move(cluster)), interrupt_(std::move(interrupt)) {}

Job::~Job() {
  // With no client to leave it, the meeting point would wait for this trainer.
  if (meeting_point_ != nullptr && client_ == nullptr)
    meeting_point_->Fail(Failure("trainer 0 could not join"));
}

absl::Status Job::FindMeetingPoint() {
  if (cluster_.meeting.empty()) {
    return BadInput("the ", cluster_.trainers, " trainers have nowhere to meet: name pservers, or ",
                    "set MASTER_ADDR and MASTER_PORT to trainer 0's address and a free port");
  }
  if (cluster_.meeting_is_store && share_port == nullptr) {
    return BadInput("under torchrun, trainers need pservers or the library shardline_torch");
  }
  const std::string host = HostOf(cluster_.meeting);
  if (cluster_.index == 0) {
    ASSIGN_OR_RETURN(meeting_point_,
                     Pserver::Start(cluster_, cluster_.meeting_is_store ? EndpointOf(host, 0)
                                                                        : cluster_.meeting));
    end_meeting_point_.emplace(interrupt_, [this] {
      meeting_point_->Hurry();
      meeting_point_->Fail(WithContext(Interruption(), "trainer 0"));
    });
  }
  if (!cluster_.meeting_is_store) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const int port,
      share_port(cluster_, cluster_.index == 0 ? meeting_point_->port() : 0, interrupt_));
  cluster_.meeting = EndpointOf(host, port);
  return absl::OkStatus();
}

absl::Status Job::Join() {
  if (client_ != nullptr) return absl::OkStatus();
  tried_ = true;
  LogInfo(cluster_.Describe());
  if (cluster_.pservers.empty() && !cluster_.alone()) RETURN_IF_ERROR(FindMeetingPoint());
  ASSIGN_OR_RETURN(client_,
                   cluster_.alone() ? ConnectToOwnShard() : Client::Connect(cluster_, interrupt_));
  return absl::OkStatus();
}

absl::Status Job::Leave(absl::Status outcome) {
  // Whoever is already up should end with the cause, rather than wait for this trainer.
  const bool reachable =
      !cluster_.pservers.empty() || (cluster_.index > 0 && !cluster_.meeting_is_store);
  if (!tried_ && reachable) {
    cluster_.timeouts.start = std::min(cluster_.timeouts.start, absl::Seconds(1));
    client_ = Client::Connect(cluster_).value_or(nullptr);
  }
  return client_ == nullptr ? outcome : client_->Close(std::move(outcome));
}

void Job::AwaitGuests() {
  if (meeting_point_ != nullptr) meeting_point_->AwaitEnd();
}

absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnShard(LocalShard** shard) {
  auto own = std::make_unique<LocalShard>(Cluster(), ComputeThreads());
  if (shard != nullptr) *shard = own.get();
  std::vector<std::unique_ptr<Shard>> shards;
  shards.push_back(std::move(own));
  return Client::Connect(Cluster(), std::move(shards));
}

}  // namespace shardline
