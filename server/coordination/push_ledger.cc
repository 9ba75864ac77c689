#include "server/coordination/push_ledger.h"

#include <algorithm>
#include <limits>

#include "common/status.h"
#include "server/coordination/membership.h"

namespace shardline {

PushLedger::PushLedger(int trainers, absl::Duration timeout, ChangeSignal& changes)
    : timeout_(timeout), changes_(changes), accounts_(trainers) {}

void PushLedger::NoteChange() {
  mutex_.NotifyAll();
  changes_.Notify();
}

Poll PushLedger::Admit(const Entry& push) {
  MutexLock lock(mutex_);
  Account& account = accounts_[push.rank];
  if (push.step > account.applied && push.previous_step != account.applied) {
    return BadInput("push ", push.step, " of trainer ", push.rank, " does not follow its push ",
                    account.applied);
  }
  if (failure_.ok() && held_ && push.step > account.admitted) {
    if (Now() < push.deadline) return std::nullopt;
    return Failure("waited ", timeout_, " for a checkpoint (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  if (push.step >= account.admitted) account.joint = push.joint;
  account.admitted = std::max(account.admitted, push.step);
  return failure_;
}

Poll PushLedger::ApplyOnce(Entry& push, absl::FunctionRef<Poll()> apply) {
  if (!push.applying) {
    if (Poll admitted = Admit(push); !admitted || !admitted->ok()) return admitted;
    MutexLock lock(mutex_);
    if (accounts_[push.rank].applying) return std::nullopt;
    if (push.step <= accounts_[push.rank].applied) return absl::OkStatus();
    accounts_[push.rank].applying = push.applying = true;
  }
  Poll outcome = apply();
  if (!outcome) return outcome;
  MutexLock lock(mutex_);
  Account& account = accounts_[push.rank];
  account.applying = push.applying = false;
  if (outcome->ok()) {
    account.applied = push.step;
    account.refusal = absl::OkStatus();
  }
  NoteChange();
  return outcome;
}

void PushLedger::Refuse(int rank, const absl::Status& cause) {
  MutexLock lock(mutex_);
  Account& account = accounts_[rank];
  if (account.applying || account.admitted == account.applied) return;
  account.admitted = account.applied;
  account.refusal = cause;
  NoteChange();
}

bool PushLedger::NoteDataEnds(int rank, int64_t data_ends) {
  MutexLock lock(mutex_);
  if (data_ends <= accounts_[rank].data_ends) return false;
  accounts_[rank].data_ends = data_ends;
  NoteChange();
  return true;
}

absl::StatusOr<int64_t> PushLedger::AwaitOthers(int rank, int64_t step) {
  const Deadline deadline = After(timeout_);
  MutexLock lock(mutex_);
  accounts_[rank].awaits = step;
  for (bool in_time = true;; in_time = mutex_.WaitUntil(deadline)) {
    RETURN_IF_ERROR(failure_);
    int64_t lowest = std::numeric_limits<int64_t>::max();
    for (int other = 0; other < std::ssize(accounts_); ++other) {
      if (WaitsFor(rank, other)) lowest = std::min(lowest, accounts_[other].applied);
    }
    const std::vector<int> behind = Behind(rank, step);
    if (behind.empty() || waiting_stopped_) return lowest;
    if (in_time) continue;
    return Failure("waited ", timeout_, " for ", NameTrainers(behind), " to push step ", step,
                   " (SHARDLINE_PROGRESS_TIMEOUT)");
  }
}

bool PushLedger::WaitsFor(int rank, int other) const {
  const Account& account = accounts_[other];
  return other != rank && account.present && account.data_ends <= accounts_[rank].data_ends;
}

std::vector<int> PushLedger::Behind(int rank, int64_t step) const {
  std::vector<int> behind;
  for (int other = 0; other < std::ssize(accounts_); ++other) {
    if (WaitsFor(rank, other) && accounts_[other].applied < step) behind.push_back(other);
  }
  return behind;
}

void PushLedger::SetPresent(int rank, bool present) {
  MutexLock lock(mutex_);
  accounts_[rank].present = present;
  NoteChange();
}

void PushLedger::StopWaiting() {
  MutexLock lock(mutex_);
  waiting_stopped_ = true;
  NoteChange();
}

int64_t PushLedger::Due(const Account& account) const {
  return account.joint && account.admitted > accounts_[holder_].admitted ? account.applied
                                                                         : account.admitted;
}

std::vector<int64_t> PushLedger::Hold(int holder) {
  MutexLock lock(mutex_);
  held_ = true;
  holder_ = holder;
  std::vector<int64_t> steps;
  steps.reserve(accounts_.size());
  for (const Account& account : accounts_) steps.push_back(Due(account));
  return steps;
}

absl::Status PushLedger::DrainTo(std::span<const int64_t> steps) {
  const Deadline deadline = After(timeout_);
  MutexLock lock(mutex_);
  if (steps.size() != accounts_.size()) return BadInput("Save needs a step for each trainer");
  absl::Status overtaken = absl::FailedPreconditionError("pushes have overtaken a checkpoint");
  for (size_t rank = 0; rank < steps.size(); ++rank) {
    if (!held_ || Due(accounts_[rank]) > steps[rank]) return overtaken;
  }
  for (size_t rank = 0; rank < steps.size(); ++rank) {
    accounts_[rank].admitted = std::max(accounts_[rank].admitted, steps[rank]);
  }
  NoteChange();
  for (size_t rank = 0; rank < steps.size(); ++rank) {
    while (failure_.ok() && held_ && accounts_[rank].applied < steps[rank]) {
      RETURN_IF_ERROR(
          WithContext(accounts_[rank].refusal,
                      absl::StrCat("a checkpoint needs a refused push of trainer ", rank)));
      if (!mutex_.WaitUntil(deadline)) {
        return Failure("a checkpoint waited ", timeout_, " for push ", steps[rank], " of trainer ",
                       rank, " (SHARDLINE_PROGRESS_TIMEOUT)");
      }
    }
  }
  return held_ ? failure_ : overtaken;
}

void PushLedger::Release() {
  MutexLock lock(mutex_);
  held_ = false;
  NoteChange();
}

void PushLedger::ReleaseIfHeldBy(int rank) {
  MutexLock lock(mutex_);
  held_ &= holder_ != rank;
  NoteChange();
}

bool PushLedger::held() {
  MutexLock lock(mutex_);
  return held_;
}

int64_t PushLedger::admitted(int rank) {
  MutexLock lock(mutex_);
  return accounts_[rank].admitted;
}

int64_t PushLedger::applied(int rank) {
  MutexLock lock(mutex_);
  return accounts_[rank].applied;
}

void PushLedger::Reset(std::span<const int64_t> steps) {
  MutexLock lock(mutex_);
  for (size_t rank = 0; rank < steps.size(); ++rank) {
    const Account& old = accounts_[rank];
    accounts_[rank] = {.admitted = steps[rank],
                       .applied = steps[rank],
                       .present = old.present,
                       .data_ends = old.data_ends};
  }
}

void PushLedger::ExpectGaps(int64_t lost_before) {
  MutexLock lock(mutex_);
  lost_ = lost_before;
  for (Account& account : accounts_) account.gap_expected = true;
}

int64_t PushLedger::SkipTo(int rank, int64_t step, bool next_follows) {
  MutexLock lock(mutex_);
  Account& account = accounts_[rank];
  if (!account.gap_expected || step < account.applied) return 0;
  const int64_t gap = step - account.applied;
  account.applied = step;
  account.admitted = std::max(account.admitted, step);
  account.gap_expected = !next_follows;
  lost_ += gap;
  NoteChange();
  return gap;
}

int64_t PushLedger::lost() {
  MutexLock lock(mutex_);
  return lost_;
}

void PushLedger::Describe(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  status.set_lost_pushes(lost_);
  std::vector<int> outstanding;
  for (int rank = 0; rank < std::ssize(accounts_); ++rank) {
    const Account& account = accounts_[rank];
    status.mutable_trainers(rank)->set_step(account.applied);
    if (held_ && account.applied < Due(account)) outstanding.push_back(rank);
    if (account.awaits == 0 || !account.present) continue;
    AddWait({rank}, Behind(rank, account.awaits), absl::StrCat("to push step ", account.awaits),
            status);
  }
  AddWait({holder_}, outstanding, "to finish a push before a checkpoint", status);
}

void PushLedger::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  NoteChange();
}

}  // namespace shardline
