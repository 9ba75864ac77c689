#include "worker/client/transfers.h"

#include <utility>

#include "common/status.h"

namespace shardline::internal {

absl::Status Transfers::Pull(const PullPlan& plan) {
  RETURN_IF_ERROR(Flush());
  return Fetch(plan);
}

absl::Status Transfers::Push(const PackedPushes& pushes) {
  RETURN_IF_ERROR(Flush());
  return Send(pushes);
}

std::future<absl::Status> Transfers::QueuePull(PullPlan plan) {
  queue_used_ = true;
  return queue_.Submit([this, plan = std::move(plan)] { return Fetch(plan); });
}

void Transfers::QueuePush(PackedPushes pushes) {
  if (queued_pushes_.size() == kMaxQueuedPushes) {
    queued_pushes_.front().wait();
    queued_pushes_.pop_front();
  }
  queue_used_ = true;
  queued_pushes_.push_back(queue_.Submit(
      [this, pushes = std::move(pushes)]() mutable { return Send(std::exchange(pushes, {})); }));
}

absl::Status Transfers::Flush() {
  if (std::exchange(queue_used_, false)) queue_.Submit([] {}).wait();
  return failure();
}

absl::Status Transfers::failure() {
  MutexLock lock(mutex_);
  return failure_;
}

void Transfers::Fail(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
}

absl::Status Transfers::Fetch(const PullPlan& plan) {
  return CallShards([&](Shard& shard, int index) {
    return PullFromShard(plan, session_.caller(), shard, index, session_.shards());
  });
}

absl::Status Transfers::Send(const PackedPushes& pushes) {
  RETURN_IF_ERROR(CallShards([&](Shard& shard, int index) {
    return shard.rows().Push(pushes[index].header, pushes[index].payload);
  }));
  if (pushes[0].header.step() > 0) session_.NoteAcknowledged(pushes[0].header.step());
  return absl::OkStatus();
}

absl::Status Transfers::CallShards(absl::FunctionRef<absl::Status(Shard&, int)> call) {
  RETURN_IF_ERROR(failure());
  absl::Status status = session_.ForEachShard(call);
  Fail(status);
  return status;
}

}  // namespace shardline::internal
