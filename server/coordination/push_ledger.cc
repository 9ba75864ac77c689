#include "server/coordination/push_ledger.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "common/status.h"
#include "server/coordination/membership.h"

namespace shardline {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

PushLedger::PushLedger(int trainers, absl::Duration timeout)
    : timeout_(timeout), accounts_(trainers) {
  for (int rank = 0; rank < trainers; ++rank) groups_[0].steps.emplace(0, rank);
}

void PushLedger::Change(int rank, absl::FunctionRef<void(Account&)> change) {
  Account& account = accounts_[rank];
  const auto old = groups_.try_emplace(account.data_ends).first;
  auto& [steps, waiters] = old->second;
  steps.erase({account.applied, rank});
  change(account);
  if (account.present) groups_[account.data_ends].steps.emplace(account.applied, rank);
  // The trainer that is furthest behind waits only for the second.
  waiters.Wake(steps.empty() ? kNoLimit : steps.begin()->first);
  if (!steps.empty()) {
    accounts_[steps.begin()->second].laggard.Wake(
        steps.size() == 1 ? kNoLimit : std::next(steps.begin())->first);
  }
  if (steps.empty()) groups_.erase(old);
  mutex_.NotifyAll();
}

void PushLedger::WakeAll() {
  held_back_.Wake();
  for (auto& [data_ends, group] : groups_) group.waiters.Wake();
  for (Account& account : accounts_) account.laggard.Wake();
  mutex_.NotifyAll();
}

Poll PushLedger::Admit(const Entry& push, const Waiter& waiter) {
  MutexLock lock(mutex_);
  Account& account = accounts_[push.rank];
  if (push.step > account.applied && push.previous_step != account.applied) {
    return BadInput("push ", push.step, " of trainer ", push.rank, " does not follow its push ",
                    account.applied);
  }
  if (failure_.ok() && held_ && push.step > account.admitted) {
    if (!waiter.late()) return held_back_.Add(waiter);
    return Failure("waited ", timeout_, " for a checkpoint (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  if (push.step >= account.admitted) account.joint = push.joint;
  account.admitted = std::max(account.admitted, push.step);
  return failure_;
}

Poll PushLedger::ApplyOnce(Entry& push, const Waiter& waiter, absl::FunctionRef<Poll()> apply) {
  if (!push.applying) {
    if (Poll admitted = Admit(push, waiter); !admitted || !admitted->ok()) return admitted;
    MutexLock lock(mutex_);
    if (accounts_[push.rank].applying) return accounts_[push.rank].repeats.Add(waiter);
    if (push.step <= accounts_[push.rank].applied) return absl::OkStatus();
    accounts_[push.rank].applying = push.applying = true;
  }
  Poll outcome = apply();
  if (!outcome) return outcome;
  MutexLock lock(mutex_);
  Change(push.rank, [&](Account& account) {
    account.applying = push.applying = false;
    account.repeats.Wake();
    if (!outcome->ok()) return;
    account.applied = push.step;
    account.refusal = absl::OkStatus();
  });
  return outcome;
}

void PushLedger::Refuse(int rank, const absl::Status& cause) {
  MutexLock lock(mutex_);
  Account& account = accounts_[rank];
  if (account.applying || account.admitted == account.applied) return;
  account.admitted = account.applied;
  account.refusal = cause;
  mutex_.NotifyAll();
}

bool PushLedger::NoteDataEnds(int rank, int64_t data_ends) {
  MutexLock lock(mutex_);
  if (data_ends <= accounts_[rank].data_ends) return false;
  Change(rank, [&](Account& account) { account.data_ends = data_ends; });
  return true;
}

Poll PushLedger::AwaitOthers(int rank, int64_t step, int64_t& lowest, const Waiter& waiter) {
  MutexLock lock(mutex_);
  RETURN_IF_ERROR(failure_);
  Account& account = accounts_[rank];
  account.awaits = step;
  lowest = kNoLimit;
  for (auto& [data_ends, group] : groups_) {
    if (data_ends > account.data_ends) break;
    auto last = group.steps.begin();
    if (last != group.steps.end() && last->second == rank) ++last;
    if (last == group.steps.end()) continue;
    lowest = std::min(lowest, last->first);
    if (lowest >= step || waiting_stopped_) continue;
    if (waiter.late()) {
      return Failure("waited ", timeout_, " for ", NameTrainers(Behind(rank, step)),
                     " to push step ", step, " (SHARDLINE_PROGRESS_TIMEOUT)");
    }
    account.laggard.Add(waiter, step);
    return group.waiters.Add(waiter, step);
  }
  return absl::OkStatus();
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
  Change(rank, [&](Account& account) { account.present = present; });
}

void PushLedger::StopWaiting() {
  MutexLock lock(mutex_);
  if (!std::exchange(waiting_stopped_, true)) WakeAll();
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
  held_back_.Wake();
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
  held_back_.Wake();
  mutex_.NotifyAll();
}

void PushLedger::ReleaseIfHeldBy(int rank) {
  MutexLock lock(mutex_);
  if (holder_ != rank) return;
  held_ = false;
  held_back_.Wake();
  mutex_.NotifyAll();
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
  for (int rank = 0; rank < std::ssize(steps); ++rank) {
    Change(rank, [&](Account& account) {
      account.repeats.Wake();
      account.laggard.Wake();
      account = {.admitted = steps[rank],
                 .applied = steps[rank],
                 .present = account.present,
                 .data_ends = account.data_ends};
    });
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
  Change(rank, [&](Account& own) { own.applied = step; });
  account.admitted = std::max(account.admitted, step);
  account.gap_expected = !next_follows;
  lost_ += gap;
  held_back_.Wake();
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
  std::map<std::pair<int64_t, int64_t>, std::vector<int>> waiting;
  for (int rank = 0; rank < std::ssize(accounts_); ++rank) {
    const Account& account = accounts_[rank];
    status.mutable_trainers(rank)->set_step(account.applied);
    if (held_ && account.applied < Due(account)) outstanding.push_back(rank);
    if (account.awaits > 0 && account.present)
      waiting[{account.awaits, account.data_ends}].push_back(rank);
  }
  for (const auto& [wait, ranks] : waiting) {
    AddWait(ranks, Behind(ranks.front(), wait.first), absl::StrCat("to push step ", wait.first),
            status);
  }
  AddWait({holder_}, outstanding, "to finish a push before a checkpoint", status);
}

void PushLedger::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  WakeAll();
}

}  // namespace shardline
