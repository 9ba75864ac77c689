#include "worker/client/session.h"

#include <algorithm>
#include <random>
#include <utility>

#include "common/status.h"

namespace shardline::internal {

uint64_t Nonce() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

Session::Session(const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards)
    : cluster_(cluster), shards_(std::move(shards)), pool_(this->shards() - 1) {
  caller_.set_rank(cluster.index);
  caller_.set_incarnation(Nonce());
}

absl::StatusOr<int64_t> Session::Join() {
  std::vector<int64_t> steps(shards());
  RETURN_IF_ERROR(ForEachShard([&](Shard& shard, int index) -> absl::Status {
    auto request = NewRequest<proto::JoinRequest>();
    request.set_protocol_version(kProtocolVersion);
    request.set_job(cluster_.job);
    request.set_shard(index);
    request.set_shards(shards());
    request.set_trainers(cluster_.trainers);
    ASSIGN_OR_RETURN(const proto::JoinResponse response, shard.Join(request));
    steps[index] = response.step();
    return absl::OkStatus();
  }));
  return std::ranges::min(steps);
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

absl::StatusOr<std::vector<std::string>> Session::AllGather(std::string_view purpose,
                                                            std::string_view value) {
  auto request = NewRequest<proto::AllGatherRequest>();
  request.set_round(++rounds_);
  request.set_purpose(purpose);
  request.set_value(value);
  ASSIGN_OR_RETURN(const proto::AllGatherResponse response, shards_[0]->AllGather(request));
  return std::vector<std::string>(response.values().begin(), response.values().end());
}

}  // namespace shardline::internal
