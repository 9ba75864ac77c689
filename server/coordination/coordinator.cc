#include "server/coordination/coordinator.h"

#include <functional>
#include <utility>

#include "common/log.h"
#include "common/machine.h"

namespace shardline {

Coordinator::Coordinator(Cluster cluster, std::string loss)
    : cluster_(std::move(cluster)),
      membership_(cluster_.trainers, cluster_.timeouts, std::move(loss)),
      rendezvous_(cluster_.trainers, cluster_.timeouts.progress,
                  std::bind_front(&Coordinator::Record, this)),
      stalls_(cluster_.trainers),
      save_barrier_(
          cluster_.trainers, cluster_.timeouts.progress,
          [this] {
            proto::ShardStatus status;
            DescribeTrainers(status);
            return status;
          },
          std::bind_front(&Coordinator::RecordSaves, this)) {}

absl::Status Coordinator::CheckSameJob(const proto::JoinRequest& request) const {
  if (request.protocol_version() != kProtocolVersion) {
    return BadInput("it speaks protocol ", kProtocolVersion, ", and the trainer protocol ",
                    request.protocol_version());
  }
  if (request.job() != cluster_.job) return BadInput("it serves another job (SHARDLINE_JOB)");
  if (request.shard() != index() || request.shards() != count()) {
    return BadInput("it was started as pserver ", index(), " of ", count(), ", not ",
                    request.shard(), " of ", request.shards(),
                    "; every process needs the same list of pservers");
  }
  if (request.trainers() != cluster_.trainers) {
    return BadInput("it was started for ", cluster_.trainers, " trainers, not ",
                    request.trainers());
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::JoinResponse> Coordinator::Join(const proto::JoinRequest& request) {
  RETURN_IF_ERROR(CheckSameJob(request));
  ASSIGN_OR_RETURN(proto::JoinResponse response,
                   membership_.Join(request.caller(), request.replaces(), stop_requested_));
  response.set_heartbeat_timeout_ms(absl::ToInt64Milliseconds(cluster_.timeouts.heartbeat));
  if (response.occupant() != 0) return response;

  const int rank = request.caller().rank();
  if (request.replaces() != 0) {
    LogInfo("a new process has joined as trainer ", rank);
    response.set_rounds(rendezvous_.Withdraw(rank));
    // The old one may have been about to save.
    save_barrier_.Withdraw(rank);
  }
  SetPresent(rank, true);
  response.set_phase(rendezvous_.phase());
  response.set_instance(instance_);
  return response;
}

absl::Status Coordinator::Leave(const proto::LeaveRequest& request) {
  const absl::Status outcome = FromOutcome(request.outcome());
  if (request.stopped()) left_unfinished_ = true;
  const absl::Status left = membership_.Leave(request.caller(), outcome);
  // One that a launcher has restarted stays for the trainers that it will restart too.
  if (absl::IsDataLoss(left) && request.job() == cluster_.job && cluster_.restarts == 0 &&
      membership_.NoneHasJoined()) {
    membership_.Fail(left);
  }
  RETURN_IF_ERROR(left);
  // After a failure, those who wait for this trainer must hear of it rather than go on.
  if (!outcome.ok()) return absl::OkStatus();
  stalls_.Hear(request.caller());
  SetPresent(request.caller().rank(), false);
  save_barrier_.Withdraw(request.caller().rank());
  return absl::OkStatus();
}

absl::Status Coordinator::Admit(const proto::Caller& caller) {
  RETURN_IF_ERROR(membership_.Admit(caller));
  stalls_.Hear(caller);
  return absl::OkStatus();
}

absl::StatusOr<bool> Coordinator::StopRequested(const proto::Caller& caller) {
  RETURN_IF_ERROR(Admit(caller));
  return stop_requested_.load();
}

absl::Status Coordinator::RequestStop(const proto::Caller& caller) {
  RETURN_IF_ERROR(Admit(caller));
  AskTrainersToStop();
  return absl::OkStatus();
}

Poll Coordinator::PollAllGather(const proto::AllGatherRequest& request,
                                proto::AllGatherResponse& response, const Waiter& waiter) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return rendezvous_.AllGather(request, response, waiter);
}

absl::StatusOr<proto::AllGatherResponse> Coordinator::AllGather(
    const proto::AllGatherRequest& request) {
  return AwaitResponse<proto::AllGatherResponse>(
      std::bind_front(&Coordinator::PollAllGather, this, request));
}

Poll Coordinator::PollBeginSave(const proto::BeginSaveRequest& request,
                                proto::BeginSaveResponse& response, const Waiter& waiter) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return save_barrier_.Begin(request, response, waiter);
}

absl::StatusOr<proto::BeginSaveResponse> Coordinator::BeginSave(
    const proto::BeginSaveRequest& request) {
  return AwaitResponse<proto::BeginSaveResponse>(
      std::bind_front(&Coordinator::PollBeginSave, this, request));
}

absl::Status Coordinator::EndSave(const proto::EndSaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  save_barrier_.End(request);
  return absl::OkStatus();
}

absl::StatusOr<proto::StallResponse> Coordinator::ReportStall(const proto::Caller& caller) {
  RETURN_IF_ERROR(Admit(caller));
  proto::StallResponse response;
  for (int rank : stalls_.Report(caller)) {
    // A trainer's count is up to date once it has called, which it may have done just now.
    absl::Status possible = rendezvous_.CheckCanStep(rank, caller.rank());
    if (!possible.ok() && std::ranges::count(stalls_.Report(caller), rank) > 0) return possible;
    response.add_awaited(rank);
  }
  return response;
}

absl::StatusOr<proto::ShardStatus> Coordinator::Report() {
  proto::ShardStatus status;
  status.set_shard(index());
  status.set_shards(count());
  status.set_uptime_seconds(absl::ToDoubleSeconds(Since(started_)));
  status.set_resident_bytes(ResidentMemory());
  DescribeTrainers(status);
  save_barrier_.DescribeWaits(status);
  return status;
}

void Coordinator::DescribeTrainers(proto::ShardStatus& status) {
  membership_.Describe(status);
  rendezvous_.DescribeWaits(status);
  stalls_.DescribeWaits(status);
}

absl::Status Coordinator::AwaitEnd() {
  absl::Status outcome = membership_.AwaitEnd();
  Abort(outcome.ok() ? Failure("the job has ended") : outcome);
  return outcome;
}

void Coordinator::Abort(const absl::Status& cause) {
  rendezvous_.Abort(cause);
  save_barrier_.Abort(cause);
}

}  // namespace shardline
