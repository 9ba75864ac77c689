#include "server/coordination/joint_step.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "server/coordination/membership.h"

namespace shardline {

JointStep::JointStep(int trainers, absl::Duration timeout, int64_t room)
    : timeout_(timeout), room_(room), early_(trainers) {}

Poll JointStep::AwaitTurn(const IncomingPush& push, const Waiter& waiter) {
  const int64_t lead = room_ / 2 / std::max<int64_t>(1, static_cast<int64_t>(push.bytes()));
  if (push.rank() <= lead) return absl::OkStatus();
  MutexLock lock(mutex_);
  const bool repeated = push.step() == applied_step_ || HasCome(push.rank());
  if (repeated || push.rank() <= next_ + lead) return absl::OkStatus();
  if (Poll failed = CheckHope(push, waiter)) return failed;
  return waiters_.Add(waiter, push.rank() - lead);
}

void JointStep::Add(const IncomingPush& push,
                    absl::FunctionRef<absl::Status(const IncomingPush&)> apply) {
  MutexLock lock(mutex_);
  if (!first_) first_ = push.header();
  if (first_->step() != push.step()) {
    failure_.Update(Failure("trainer ", push.rank(), " pushed step ", push.step(),
                            " while trainer ", first_->caller().rank(), " waits at step ",
                            first_->step()));
  }
  early_[push.rank()] = push;
  for (; next_ < std::ssize(early_) && early_[next_]; ++next_) {
    terms_.push_back(*std::exchange(early_[next_], std::nullopt));
    unsummed_bytes_ += static_cast<int64_t>(terms_.back().bytes());
  }
  const bool complete = next_ == std::ssize(early_);
  if (failure_.ok() && (complete || (terms_.size() > 1 && unsummed_bytes_ > room_ / 2))) Sum();
  if (!failure_.ok()) return waiters_.Wake();
  if (!complete) return waiters_.Wake(next_);
  failure_ = apply(terms_.front());
  terms_.clear();
  first_.reset();
  next_ = 0;
  applied_step_ = push.step();
  waiters_.Wake();
}

void JointStep::Sum() {
  absl::StatusOr<IncomingPush> sum = IncomingPush::Sum(terms_);
  terms_.clear();
  unsummed_bytes_ = 0;
  failure_ = sum.status();
  if (sum.ok()) terms_.push_back(*std::move(sum));
}

Poll JointStep::Outcome(const IncomingPush& push, const Waiter& waiter) {
  MutexLock lock(mutex_);
  if (!HasCome(push.rank())) return failure_;
  if (Poll failed = CheckHope(push, waiter)) return failed;
  return waiters_.Add(waiter, std::ssize(early_));
}

Poll JointStep::CheckHope(const IncomingPush& push, const Waiter& waiter) {
  RETURN_IF_ERROR(failure_);
  if (!absent_.empty()) {
    return Failure("trainer ", *absent_.begin(),
                   " has left the job without its joint push of step ", push.step());
  }
  if (!waiter.late()) return std::nullopt;
  failure_ = Failure("waited ", timeout_, " for ", NameTrainers(Ranks(/*come=*/false)),
                     " to push step ", push.step(), " (SHARDLINE_PROGRESS_TIMEOUT)");
  waiters_.Wake();
  return failure_;
}

void JointStep::SetPresent(int rank, bool present) {
  MutexLock lock(mutex_);
  absent_.erase(rank);
  if (present) return;
  absent_.insert(rank);
  waiters_.Wake();
}

void JointStep::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  if (!first_) return;
  AddWait(Ranks(/*come=*/true), Ranks(/*come=*/false),
          absl::StrCat("to push step ", first_->step()), status);
}

void JointStep::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  waiters_.Wake();
}

bool JointStep::HasCome(int rank) const { return rank < next_ || early_[rank]; }

std::vector<int> JointStep::Ranks(bool come) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(early_); ++rank) {
    if (HasCome(rank) == come) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace shardline
