#include "server/coordination/save_barrier.h"

#include <algorithm>
#include <set>
#include <utility>

#include "rpc/shard.h"
#include "server/coordination/membership.h"

namespace shardline {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(5);
// How often the first of those who wait looks at what the others are doing.
constexpr absl::Duration kLookEvery = absl::Milliseconds(10);

// The trainers that cannot go on until one of `ranks`, which is sorted, does.
std::set<int> BlockedBy(const std::vector<int>& ranks, const proto::ShardStatus& status) {
  std::set<int> blocked;
  for (const proto::ShardStatus::Wait& wait : status.waits()) {
    if (std::ranges::any_of(wait.awaited(),
                            [&](int rank) { return std::ranges::binary_search(ranks, rank); })) {
      blocked.insert(wait.waiting().begin(), wait.waiting().end());
    }
  }
  return blocked;
}

}  // namespace

SaveBarrier::SaveBarrier(int trainers, absl::Duration timeout, Observer observe)
    : timeout_(timeout), observe_(std::move(observe)), trainers_(trainers) {}

absl::StatusOr<proto::BeginSaveResponse> SaveBarrier::Begin(
    const proto::BeginSaveRequest& request) {
  const Deadline deadline = After(timeout_);
  const int rank = request.caller().rank();
  MutexLock lock(mutex_);
  Trainer& trainer = trainers_[rank];
  if (trainer.request.token() != request.token()) {
    if (writer_ == rank) ForgetWriter();
    trainer = {.state = State::kWaiting,
               .request = request,
               .came = Now(),
               .saved_step = trainer.saved_step};
    Advance();
  }
  proto::BeginSaveResponse response;
  while (writer_ != rank && trainer.state != State::kAway) {
    RETURN_IF_ERROR(failure_);
    if (Now() > deadline) {
      return Failure("waited ", timeout_, " for ",
                     NameTrainers(writer_ ? std::vector{*writer_} : awaited_),
                     " to save (SHARDLINE_PROGRESS_TIMEOUT)");
    }
    const bool looks = !writer_ && Ranks(State::kWaiting).front() == rank;
    mutex_.WaitUntil(looks ? After(kLookEvery) : deadline);
    if (looks) Advance();
  }
  if (trainer.state == State::kAway) {
    ASSIGN_OR_RETURN(*response.mutable_checkpoint(), trainer.answer);
  }
  return response;
}

std::vector<int> SaveBarrier::Ranks(State state) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(trainers_); ++rank) {
    if (trainers_[rank].state == state) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> SaveBarrier::Awaited(const std::vector<int>& waiting) {
  using Seen = proto::ShardStatus::Trainer;
  const proto::ShardStatus status = observe_();
  const std::set<int> blocked = BlockedBy(waiting, status);
  int64_t goal = 0;
  Deadline first_came = Now();
  for (int rank : waiting) {
    goal = std::max(goal, trainers_[rank].request.step());
    first_came = std::min(first_came, trainers_[rank].came);
  }
  std::vector<int> awaited;
  for (int rank : Ranks(State::kAway)) {
    Trainer& trainer = trainers_[rank];
    const Seen& seen = status.trainers(rank);
    const bool closer =
        std::exchange(trainer.seen_step, seen.step()) < seen.step() && seen.step() <= goal;
    if (closer || !trainer.awaited_until || seen.state() == Seen::AWAITED)
      trainer.awaited_until = After(kPatience);
    if (seen.state() == Seen::GONE || blocked.contains(rank)) continue;
    trainer.passed_over |= Now() > *trainer.awaited_until || Since(first_came) > timeout_ / 2;
    if (!trainer.passed_over) awaited.push_back(rank);
  }
  return awaited;
}

void SaveBarrier::Advance() {
  if (writer_) return;
  for (int rank : Ranks(State::kWaiting)) {
    Trainer& trainer = trainers_[rank];
    const proto::BeginSaveRequest& request = trainer.request;
    if (std::exchange(trainer.saved_step, std::nullopt) == request.step() && !request.assigned() &&
        request.folder() == folder_) {
      trainer.state = State::kAway;
      trainer.answer = checkpoint_;
      mutex_.NotifyAll();
    }
  }
  const std::vector<int> waiting = Ranks(State::kWaiting);
  if (waiting.empty()) return;
  awaited_ = Awaited(waiting);
  if (!awaited_.empty()) return;
  for (int rank : waiting) {
    if (trainers_[rank].request.folder() == trainers_[waiting.front()].request.folder())
      trainers_[rank].state = State::kIncluded;
  }
  for (Trainer& trainer : trainers_) trainer.awaited_until.reset();
  writer_ = waiting.front();
  mutex_.NotifyAll();
}

void SaveBarrier::End(const proto::EndSaveRequest& request) {
  const absl::Status outcome = FromOutcome(request.outcome());
  const auto& steps = request.trainer_steps();
  MutexLock lock(mutex_);
  if (writer_ != request.caller().rank()) return;
  checkpoint_ = request.checkpoint();
  folder_ = trainers_[request.caller().rank()].request.folder();
  for (int rank = 0; rank < std::ssize(trainers_); ++rank) {
    Trainer& trainer = trainers_[rank];
    trainer.saved_step.reset();
    if (trainer.state == State::kIncluded) {
      trainer.state = State::kAway;
      trainer.answer = outcome.ok() ? absl::StatusOr<std::string>(checkpoint_) : outcome;
    } else if (!steps.empty()) {
      trainer.saved_step = steps[std::min(rank, steps.size() - 1)];
    }
  }
  writer_.reset();
  Advance();
  mutex_.NotifyAll();
}

void SaveBarrier::ForgetWriter() {
  writer_.reset();
  for (int rank : Ranks(State::kIncluded)) trainers_[rank].state = State::kWaiting;
  mutex_.NotifyAll();
}

void SaveBarrier::Withdraw(int rank) {
  MutexLock lock(mutex_);
  if (writer_ == rank) ForgetWriter();
  trainers_[rank] = {.answer = Failure("trainer ", rank, " has left, or has been replaced")};
  mutex_.NotifyAll();
}

void SaveBarrier::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  if (!writer_) AddWait(Ranks(State::kWaiting), awaited_, "to come for a checkpoint", status);
}

void SaveBarrier::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  mutex_.NotifyAll();
}

}  // namespace shardline
