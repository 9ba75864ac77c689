#include "worker/client/session.h"

#include <algorithm>
#include <random>
#include <utility>

#include "common/status.h"

namespace shardline::internal {

uint64_t Nonce() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

Session::Session(const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards)
    : cluster_(cluster),
      shards_(std::move(shards)),
      incarnation_(Nonce()),
      pool_(this->shards() - 1) {}

proto::Caller Session::caller() const {
  proto::Caller caller;
  caller.set_rank(rank());
  caller.set_incarnation(incarnation_);
  caller.set_acknowledged_step(acknowledged_step_);
  return caller;
}

absl::StatusOr<Session::Arrival> Session::Join() {
  using Response = proto::JoinResponse;
  std::vector<Response> responses(shards());
  std::atomic<bool> replaces_another = false;
  RETURN_IF_ERROR(ForEachShard([&](Shard& shard, int index) -> absl::Status {
    auto request = NewRequest<proto::JoinRequest>();
    request.set_protocol_version(kProtocolVersion);
    request.set_job(cluster_.job);
    request.set_shard(index);
    request.set_shards(shards());
    request.set_trainers(cluster_.trainers);
    // Each new occupant replaces the last for good, so this ends.
    while (true) {
      ASSIGN_OR_RETURN(responses[index], shard.Join(request));
      if (responses[index].occupant() == 0) return absl::OkStatus();
      request.set_replaces(responses[index].occupant());
      replaces_another = true;
    }
  }));
  const auto fresh = std::ranges::find_if(responses, &Response::fresh);
  const auto restored = std::ranges::find_if(responses, &Response::restored);
  if (fresh != responses.end() && restored != responses.end()) {
    return StateLost("pserver ", restored - responses.begin(),
                     " has taken up an earlier run of this job, of which pserver ",
                     fresh - responses.begin(), " has no journal; start the job again");
  }
  const int64_t step = std::ranges::min(responses, {}, &Response::step).step();
  NoteAcknowledged(step);
  return Arrival{step, replaces_another, responses[0].phase()};
}

void Session::Leave(const absl::Status& outcome) {
  auto request = NewRequest<proto::LeaveRequest>();
  *request.mutable_outcome() = ToOutcome(outcome);
  // Nothing rides on the answer, and a pserver that has heard its last farewell may be gone.
  ForEachShard([&](Shard& shard, int) { return shard.Leave(request); }).IgnoreError();
}

absl::Status Session::ForEachShard(absl::FunctionRef<absl::Status(Shard&, int)> call) {
  Mutex mutex;
  absl::Status first_error;
  pool_.ParallelFor(shards(), 1, [&](int64_t index, int64_t) {
    const absl::Status status = call(*shards_[index], static_cast<int>(index));
    MutexLock lock(mutex);
    first_error.Update(status);
  });
  return first_error;
}

void Session::NoteAcknowledged(int64_t step) {
  acknowledged_step_ = step;
  for (const auto& shard : shards_) shard->NoteAcknowledged(step);
}

void Session::BeginPhase(int64_t phase) {
  phase_ = phase;
  rounds_ = 0;
}

absl::StatusOr<std::vector<std::string>> Session::AllGather(std::string_view purpose,
                                                            std::string_view value) {
  auto request = NewRequest<proto::AllGatherRequest>();
  request.set_phase(phase_);
  request.set_round(++rounds_);
  request.set_purpose(purpose);
  request.set_value(value);
  ASSIGN_OR_RETURN(const proto::AllGatherResponse response, shards_[0]->AllGather(request));
  return std::vector<std::string>(response.values().begin(), response.values().end());
}

}  // namespace shardline::internal
