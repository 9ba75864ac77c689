#include "server/coordination/joint_step.h"

#include <utility>

#include "common/status.h"
#include "server/coordination/membership.h"

namespace shardline {

JointStep::JointStep(int trainers, absl::Duration timeout, ChangeSignal& changes)
    : timeout_(timeout), changes_(changes), pushes_(trainers) {}

void JointStep::Add(const IncomingPush& push,
                    absl::FunctionRef<absl::Status(const IncomingPush&)> apply) {
  MutexLock lock(mutex_);
  for (const std::optional<IncomingPush>& other : pushes_) {
    if (!other || other->step() == push.step()) continue;
    failure_.Update(Failure("trainer ", push.rank(), " pushed step ", push.step(),
                            " while trainer ", other->rank(), " waits at step ", other->step()));
  }
  pushes_[push.rank()] = push;
  if (failure_.ok() && Awaited().empty()) {
    std::vector<IncomingPush> all;
    all.reserve(pushes_.size());
    for (auto& each : pushes_) all.push_back(*std::exchange(each, std::nullopt));
    const absl::StatusOr<IncomingPush> sum = IncomingPush::Sum(all);
    failure_ = sum.ok() ? apply(*sum) : sum.status();
  }
  if (!failure_.ok() || !pushes_[push.rank()]) changes_.Notify();
}

Poll JointStep::Outcome(const IncomingPush& push, Deadline deadline) {
  MutexLock lock(mutex_);
  if (!failure_.ok() || !pushes_[push.rank()]) return failure_;
  if (!absent_.empty()) {
    return Failure("trainer ", *absent_.begin(),
                   " has left the job without its joint push of step ", push.step());
  }
  if (Now() < deadline) return std::nullopt;
  failure_ = Failure("waited ", timeout_, " for ", NameTrainers(Awaited()), " to push step ",
                     push.step(), " (SHARDLINE_PROGRESS_TIMEOUT)");
  changes_.Notify();
  return failure_;
}

void JointStep::SetPresent(int rank, bool present) {
  MutexLock lock(mutex_);
  absent_.erase(rank);
  if (!present) absent_.insert(rank);
  changes_.Notify();
}

void JointStep::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  std::vector<int> waiting;
  for (const std::optional<IncomingPush>& push : pushes_) {
    if (push) waiting.push_back(push->rank());
  }
  if (waiting.empty()) return;
  AddWait(waiting, Awaited(), absl::StrCat("to push step ", pushes_[waiting[0]]->step()), status);
}

void JointStep::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  changes_.Notify();
}

std::vector<int> JointStep::Awaited() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(pushes_); ++rank) {
    if (!pushes_[rank]) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace shardline
