#include "server/coordination/save_barrier.h"

#include <algorithm>
#include <set>
#include <utility>

#include "rpc/shard.h"
#include "server/coordination/membership.h"

namespace shardline {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(5);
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

SaveBarrier::SaveBarrier(int trainers, absl::Duration timeout, Observer observe, Recorder record)
    : timeout_(timeout),
      observe_(std::move(observe)),
      record_(std::move(record)),
      trainers_(trainers) {}

Poll SaveBarrier::Begin(const proto::BeginSaveRequest& request, proto::BeginSaveResponse& response,
                        const Waiter& waiter) {
  const int rank = request.caller().rank();
  MutexLock lock(mutex_);
  Trainer& trainer = trainers_[rank];
  if (trainer.request.token() != request.token()) {
    if (writer_ == rank) ForgetWriter();
    SetState(rank, State::kAway);
    trainer = {.request = request, .came = Now(), .saved_step = trainer.saved_step};
    SetState(rank, State::kWaiting);
    if (!writer_) OfferLast(rank);
    // A look costs as much as there are trainers, so not every arrival takes one.
    if (waiting_.size() == 1 || waiting_.size() == trainers_.size()) Advance();
  }
  if (Now() >= next_look_) Advance();
  if (trainer.state == State::kAway) {
    ASSIGN_OR_RETURN(*response.mutable_checkpoint(), trainer.answer);
    return absl::OkStatus();
  }
  if (writer_ == rank) return absl::OkStatus();
  RETURN_IF_ERROR(failure_);
  if (waiter.late()) {
    return Failure("waited ", timeout_, " for ",
                   NameTrainers(writer_ ? std::vector{*writer_} : awaited_),
                   " to save (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  if (!writer_ && *waiting_.begin() == rank) waiter.WakeBy(next_look_);
  return trainer.calls.Add(waiter);
}

void SaveBarrier::SetState(int rank, State state) {
  trainers_[rank].state = state;
  if (state == State::kWaiting) {
    waiting_.insert(rank);
  } else {
    waiting_.erase(rank);
  }
  if (state == State::kAway) trainers_[rank].calls.Wake();
  if (!waiting_.empty()) trainers_[*waiting_.begin()].calls.Wake();
}

void SaveBarrier::OfferLast(int rank) {
  Trainer& trainer = trainers_[rank];
  const proto::BeginSaveRequest& request = trainer.request;
  if (std::exchange(trainer.saved_step, std::nullopt) != request.step() || request.assigned() ||
      request.folder() != folder_) {
    return;
  }
  trainer.answer = checkpoint_;
  SetState(rank, State::kAway);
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
  if (writer_ || waiting_.empty()) return;
  const std::vector<int> waiting(waiting_.begin(), waiting_.end());
  awaited_ = Awaited(waiting);
  next_look_ = After(kLookEvery);
  if (!awaited_.empty()) return;
  for (int rank : waiting) {
    if (trainers_[rank].request.folder() == trainers_[waiting.front()].request.folder())
      SetState(rank, State::kIncluded);
  }
  for (Trainer& trainer : trainers_) trainer.awaited_until.reset();
  writer_ = waiting.front();
  Record();
  trainers_[waiting.front()].calls.Wake();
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
      trainer.answer = outcome.ok() ? absl::StatusOr<std::string>(checkpoint_) : outcome;
      SetState(rank, State::kAway);
    } else if (!steps.empty()) {
      trainer.saved_step = steps[std::min(rank, steps.size() - 1)];
    }
  }
  writer_.reset();
  Record();
  for (int rank : Ranks(State::kWaiting)) OfferLast(rank);
  Advance();
}

void SaveBarrier::ForgetWriter() {
  writer_.reset();
  for (int rank : Ranks(State::kIncluded)) SetState(rank, State::kWaiting);
  Record();
}

void SaveBarrier::Withdraw(int rank) {
  MutexLock lock(mutex_);
  if (writer_ == rank) ForgetWriter();
  SetState(rank, State::kAway);
  trainers_[rank] = {.answer = Failure("trainer ", rank, " has left, or has been replaced")};
}

void SaveBarrier::Record() {
  proto::Note::Saves saves;
  if (writer_) saves.set_writer(*writer_);
  saves.set_checkpoint(checkpoint_);
  saves.set_folder(folder_);
  for (const Trainer& trainer : trainers_) {
    proto::Note::Saves::Trainer& entry = *saves.add_trainers();
    // One that only waits will call again, and be taken for new.
    if (trainer.state != State::kWaiting) *entry.mutable_request() = trainer.request;
    entry.set_included(trainer.state == State::kIncluded);
    *entry.mutable_outcome() = ToOutcome(trainer.answer.status());
    entry.set_checkpoint(trainer.answer.value_or(""));
    if (trainer.saved_step) entry.set_saved_step(*trainer.saved_step);
    entry.set_passed_over(trainer.passed_over);
  }
  record_(saves);
}

void SaveBarrier::Restore(const proto::Note::Saves& saves) {
  MutexLock lock(mutex_);
  if (saves.trainers_size() != std::ssize(trainers_)) return;
  checkpoint_ = saves.checkpoint();
  folder_ = saves.folder();
  for (int rank = 0; const proto::Note::Saves::Trainer& entry : saves.trainers()) {
    if (saves.has_writer() && saves.writer() == rank) writer_ = rank;
    const absl::Status outcome = FromOutcome(entry.outcome());
    trainers_[rank++] = {
        .state = entry.included() ? State::kIncluded : State::kAway,
        .request = entry.request(),
        .came = Now(),
        .answer = outcome.ok() ? absl::StatusOr<std::string>(entry.checkpoint()) : outcome,
        .saved_step = entry.has_saved_step() ? std::optional(entry.saved_step()) : std::nullopt,
        .passed_over = entry.passed_over()};
  }
}

void SaveBarrier::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  if (!writer_) AddWait(Ranks(State::kWaiting), awaited_, "to come for a checkpoint", status);
}

void SaveBarrier::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  for (Trainer& trainer : trainers_) trainer.calls.Wake();
}

}  // namespace shardline
