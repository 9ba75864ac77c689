#include "server/coordination/membership.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "rpc/shard.h"

namespace shardline {

std::string NameTrainers(const std::vector<int>& ranks) {
  return absl::StrCat(ranks.size() == 1 ? "trainer " : "trainers ", absl::StrJoin(ranks, ", "));
}

void AddWait(const std::vector<int>& waiting, const std::vector<int>& awaited,
             std::string_view what, proto::ShardStatus& status) {
  if (waiting.empty() || awaited.empty()) return;
  proto::ShardStatus::Wait& wait = *status.add_waits();
  wait.mutable_waiting()->Assign(waiting.begin(), waiting.end());
  wait.mutable_awaited()->Assign(awaited.begin(), awaited.end());
  wait.set_what(what);
}

Membership::Membership(int trainers, Timeouts timeouts, std::string loss)
    : timeouts_(timeouts),
      loss_(std::move(loss)),
      counts_{trainers},
      trainers_(trainers, Trainer{.deadline = After(timeouts.start)}),
      // A live trainer calls at least twice in this time.
      farewell_(timeouts.heartbeat / 2) {}

absl::StatusOr<Membership::Trainer*> Membership::Find(const proto::Caller& caller) {
  if (caller.rank() < 0 || caller.rank() >= std::ssize(trainers_)) {
    return BadInput("there is no trainer ", caller.rank(), " in a job of ", trainers_.size());
  }
  Trainer& trainer = trainers_[caller.rank()];
  if (trainer.replaced.contains(caller.incarnation())) {
    return Failure("another process has since joined as trainer ", caller.rank());
  }
  return &trainer;
}

absl::StatusOr<Membership::Trainer*> Membership::FindMember(const proto::Caller& caller) {
  ASSIGN_OR_RETURN(Trainer * trainer, Find(caller));
  if (trainer->state == State::kAwaited || trainer->incarnation != caller.incarnation()) {
    RETURN_IF_ERROR(failure_);
    return StateLost("it does not know trainer ", caller.rank(), ", so ", loss_);
  }
  return trainer;
}

void Membership::Hear(Trainer& trainer) {
  trainer.heard = true;
  trainer.last_call = Now();
  trainer.deadline = After(timeouts_.absence());
}

void Membership::SetState(Trainer& trainer, State state) {
  --counts_[static_cast<int>(std::exchange(trainer.state, state))];
  ++counts_[static_cast<int>(state)];
  if (AllAre(State::kGone)) mutex_.NotifyAll();
}

bool Membership::AllAre(State state) const {
  return counts_[static_cast<int>(state)] == std::ssize(trainers_);
}

absl::StatusOr<proto::JoinResponse> Membership::Join(const proto::Caller& caller, uint64_t replaces,
                                                     bool stopping) {
  MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Trainer * trainer, Find(caller));
  if (!failure_.ok()) {
    SetState(*trainer, State::kGone);
    return failure_;
  }
  proto::JoinResponse response;
  response.set_fresh(AllAre(State::kAwaited));
  if (trainer->state != State::kAwaited && trainer->incarnation != caller.incarnation()) {
    const bool recent = trainer->state == State::kActive &&
                        Since(trainer->last_call) < ReplaceableAfter(timeouts_.heartbeat);
    response.set_occupant_alive(stopping || (recent && trainer->heard));
    if (replaces != trainer->incarnation || stopping || recent) {
      response.set_occupant(trainer->incarnation);
      return response;
    }
    trainer->replaced.insert(trainer->incarnation);
  }
  SetState(*trainer, State::kActive);
  trainer->incarnation = caller.incarnation();
  Hear(*trainer);
  return response;
}

void Membership::Suspend() {
  MutexLock lock(mutex_);
  for (Trainer& trainer : trainers_) trainer.deadline = After(timeouts_.progress);
}

absl::Status Membership::Reinstate(const proto::Caller& caller, bool left) {
  MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Trainer * trainer, Find(caller));
  SetState(*trainer, left ? State::kGone : State::kActive);
  trainer->incarnation = caller.incarnation();
  return absl::OkStatus();
}

void Membership::Resume() {
  MutexLock lock(mutex_);
  for (Trainer& trainer : trainers_) {
    trainer.last_call = Now();
    trainer.heard = false;
    trainer.deadline =
        After(trainer.state == State::kAwaited ? timeouts_.start : timeouts_.absence());
  }
  mutex_.NotifyAll();
}

void Membership::Describe(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  for (const Trainer& trainer : trainers_) {
    proto::ShardStatus::Trainer& entry = *status.add_trainers();
    if (trainer.state == State::kActive) entry.set_state(proto::ShardStatus::Trainer::ACTIVE);
    if (trainer.state == State::kGone) entry.set_state(proto::ShardStatus::Trainer::GONE);
    entry.set_silent_seconds(absl::ToDoubleSeconds(Since(trainer.last_call)));
  }
}

absl::Status Membership::Admit(const proto::Caller& caller) {
  MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Trainer * trainer, FindMember(caller));
  RETURN_IF_ERROR(failure_);
  if (trainer->state == State::kGone) return Failure("trainer ", caller.rank(), " has left");
  Hear(*trainer);
  return absl::OkStatus();
}

absl::Status Membership::Leave(const proto::Caller& caller, const absl::Status& outcome) {
  MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Trainer * trainer, FindMember(caller));
  SetState(*trainer, State::kGone);
  failure_.Update(WithContext(outcome, absl::StrCat("trainer ", caller.rank(), " failed")));
  if (!outcome.ok()) mutex_.NotifyAll();
  return absl::OkStatus();
}

void Membership::Fail(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  mutex_.NotifyAll();
}

bool Membership::AllHaveJoined() {
  MutexLock lock(mutex_);
  return counts_[static_cast<int>(State::kAwaited)] == 0;
}

bool Membership::NoneHasJoined() {
  MutexLock lock(mutex_);
  return AllAre(State::kAwaited);
}

void Membership::ExpireSilent() {
  std::vector<int> absent;
  std::vector<int> silent;
  const Deadline now = Now();
  for (int rank = 0; rank < std::ssize(trainers_); ++rank) {
    Trainer& trainer = trainers_[rank];
    if (trainer.state == State::kGone || trainer.deadline > now) continue;
    (trainer.state == State::kAwaited ? absent : silent).push_back(rank);
    SetState(trainer, State::kGone);
  }
  if (!absent.empty()) {
    failure_.Update(Failure(NameTrainers(absent), " did not join within ", timeouts_.start,
                            " (SHARDLINE_START_TIMEOUT)"));
  }
  if (!silent.empty()) {
    failure_.Update(Failure(NameTrainers(silent), " sent no heartbeat for ", timeouts_.absence(),
                            " (", timeouts_.absence_variable(), ")"));
  }
}

Deadline Membership::NextDeadline() const {
  Deadline next = After(timeouts_.absence());
  for (const Trainer& trainer : trainers_) {
    if (trainer.state != State::kGone) next = std::min(next, trainer.deadline);
  }
  return next;
}

absl::Status Membership::AwaitEnd() {
  MutexLock lock(mutex_);
  while (failure_.ok() && !AllAre(State::kGone)) {
    mutex_.WaitUntil(NextDeadline());
    ExpireSilent();
  }
  return failure_;
}

void Membership::AwaitDepartures() {
  const Deadline began = Now();
  MutexLock lock(mutex_);
  while (!AllAre(State::kGone) && mutex_.WaitUntil(began + absl::ToChronoNanoseconds(farewell_))) {
  }
}

void Membership::Hurry() {
  MutexLock lock(mutex_);
  farewell_ = std::min(farewell_, absl::Seconds(1));
  mutex_.NotifyAll();
}

}  // namespace shardline
