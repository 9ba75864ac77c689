#include "worker/client/session.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "common/limits.h"
#include "common/machine.h"
#include "common/random.h"
#include "common/status.h"

namespace shardline::internal {

// Packing is bound by memory, which a few cores keep busy.
constexpr int kMostPackingThreads = 4;

Session::Session(const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards)
    : cluster_(cluster),
      shards_(std::move(shards)),
      incarnation_(Nonce()),
      pool_(std::max(this->shards(), std::min(ComputeThreads(), kMostPackingThreads)) - 1) {}

proto::Caller Session::caller() const {
  proto::Caller caller;
  caller.set_rank(rank());
  caller.set_incarnation(incarnation_);
  caller.set_acknowledged_step(acknowledged_step_);
  caller.set_direct_gathers(direct_gathers_);
  return caller;
}

absl::StatusOr<proto::JoinResponse> Session::TakeRank(Shard& shard,
                                                      proto::JoinRequest& request) const {
  constexpr absl::Duration kPoll = absl::Milliseconds(50);
  // The occupant's last calls may still be on their way. A scheduler may even start this process
  // while the one before is saving.
  std::optional<Deadline> deadline;
  while (true) {
    ASSIGN_OR_RETURN(proto::JoinResponse response, shard.coordination().Join(request));
    if (response.occupant() == 0) return response;
    const bool named = request.replaces() == response.occupant();
    request.set_replaces(response.occupant());
    if (!response.occupant_alive()) {
      // A pserver that has just come back first gives the occupant time to call.
      if (named) absl::SleepFor(kPoll);
      deadline.reset();
      continue;
    }
    const absl::Duration silence =
        ReplaceableAfter(absl::Milliseconds(response.heartbeat_timeout_ms()));
    if (!deadline) deadline = After(cluster_.restarts > 0 ? timeouts().start : 2 * silence);
    if (Now() > *deadline && cluster_.restarts > 0) {
      return Failure("cannot rejoin, as the earlier trainer ", rank(),
                     " is still alive or the job is stopping");
    }
    if (Now() > *deadline) {
      return BadInput(
          "another process is trainer ", rank(),
          " of the job at these addresses, and is alive; give a second job ports of its own");
    }
    absl::SleepFor(kPoll);
  }
}

absl::StatusOr<Session::Arrival> Session::Join() {
  using Response = proto::JoinResponse;
  std::vector<proto::JoinRequest> requests(shards(), NewRequest<proto::JoinRequest>());
  std::vector<Response> responses(shards());
  RETURN_IF_ERROR(ForEachShard([&](Shard& shard, int index) -> absl::Status {
    proto::JoinRequest& request = requests[index];
    request.set_protocol_version(kProtocolVersion);
    request.set_job(cluster_.job);
    request.set_shard(index);
    request.set_shards(shards());
    request.set_trainers(cluster_.trainers);
    request.set_command(cluster_.command);
    ASSIGN_OR_RETURN(responses[index], TakeRank(shard, request));
    return absl::OkStatus();
  }));
  const auto fresh = std::ranges::find_if(responses, &Response::fresh);
  const auto restored = std::ranges::find_if(responses, &Response::restored);
  if (fresh != responses.end() && restored != responses.end()) {
    return StateLost("pserver ", restored - responses.begin(),
                     " has taken up an earlier run of this job, of which pserver ",
                     fresh - responses.begin(), " has no journal");
  }
  Arrival arrival{.step = std::ranges::min(responses, {}, &Response::step).step(),
                  .phase = responses[0].phase(),
                  .begun_step = std::ranges::max(responses, {}, &Response::begun_step).begun_step(),
                  .rounds = responses[0].rounds(),
                  .with_the_others = trainers() == 1 || responses[0].idle_since_restart()};
  for (int index = 0; index < shards(); ++index) {
    arrival.replaces_another |= requests[index].replaces() != 0 && !responses[index].fresh();
    arrival.run = Key(arrival.run, responses[index].instance());
  }
  RETURN_IF_ERROR(ForEachShard([&](Shard& shard, int index) {
    proto::JoinRequest& request = requests[index];
    request.clear_replaces();
    for (const Response& response : responses) request.add_instances(response.instance());
    return shard.coordination().Join(request).status();
  }));
  NoteAcknowledged(arrival.step);
  return arrival;
}

void Session::Leave(const absl::Status& outcome, bool stopped) {
  auto request = NewRequest<proto::LeaveRequest>();
  *request.mutable_outcome() = ToOutcome(outcome);
  request.set_stopped(stopped);
  request.set_job(cluster_.job);
  // Nothing rides on the answer, and a pserver that has heard its last farewell may be gone.
  ForEachShard([&](Shard& shard, int) {
    return shard.coordination().Leave(request);
  }).IgnoreError();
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
  for (const auto& shard : shards_) shard->rows().NoteAcknowledged(step);
}

void Session::BeginPhase(int64_t phase) {
  phase_ = phase;
  rounds_ = 0;
}

absl::StatusOr<std::vector<std::string>> Session::AllGather(std::string_view purpose,
                                                            std::string_view value) {
  // An answer has every trainer's piece.
  const size_t piece = kMaxMessageBytes / 2 / trainers();
  std::vector<std::string> values(trainers());
  auto request = NewRequest<proto::AllGatherRequest>();
  request.set_phase(phase_);
  request.set_purpose(purpose);
  for (bool more = true; more;) {
    request.set_round(++rounds_);
    request.set_value(value.substr(0, piece));
    value.remove_prefix(request.value().size());
    request.set_more(!value.empty());
    ASSIGN_OR_RETURN(const proto::AllGatherResponse response,
                     shards_[0]->coordination().AllGather(request));
    for (int rank = 0; rank < trainers() && !response.values().empty(); ++rank)
      values[rank] += response.values(std::min(rank, response.values_size() - 1));
    more = response.more();
  }
  return values;
}

}  // namespace shardline::internal
