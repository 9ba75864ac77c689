#include "server/coordination/waiter.h"

#include <algorithm>

namespace shardline {

// How late a deadline may be noticed.
constexpr absl::Duration kTick = absl::Milliseconds(20);

struct Waiter::State {
  explicit State(Deadline due) : due(due) {}

  Monitor mutex;
  Deadline due ABSL_GUARDED_BY(mutex);
  bool woken ABSL_GUARDED_BY(mutex) = false;
  std::function<void()> resume ABSL_GUARDED_BY(mutex);
};

Waiter::Waiter(Deadline deadline)
    : deadline_(deadline), state_(std::make_shared<State>(deadline)) {}

void Waiter::Wake() const {
  std::function<void()> resume;
  {
    MutexLock lock(state_->mutex);
    state_->woken = true;
    resume.swap(state_->resume);
    state_->mutex.NotifyAll();
  }
  if (resume) resume();
}

void Waiter::WakeBy(Deadline moment) const {
  MutexLock lock(state_->mutex);
  state_->due = std::min(state_->due, moment);
}

bool Waiter::woken() const {
  MutexLock lock(state_->mutex);
  return state_->woken;
}

void Waiter::Block() const {
  MutexLock lock(state_->mutex);
  while (!state_->woken && state_->mutex.WaitUntil(state_->due)) {
  }
  state_->woken = true;
}

std::nullopt_t Waiters::Add(const Waiter& waiter, int64_t mark) {
  while (!by_mark_.empty() && by_mark_.begin()->second.woken()) by_mark_.erase(by_mark_.begin());
  by_mark_.emplace(mark, waiter);
  return std::nullopt;
}

void Waiters::Wake(int64_t reached) {
  while (!by_mark_.empty() && by_mark_.begin()->first <= reached) {
    by_mark_.extract(by_mark_.begin()).mapped().Wake();
  }
}

void WaiterClock::Watch(const Waiter& waiter, std::function<void()> resume) {
  {
    MutexLock lock(mutex_);
    if (watched_.empty()) mutex_.NotifyAll();
    watched_.push_back(waiter);
  }
  {
    MutexLock lock(waiter.state_->mutex);
    waiter.state_->resume = std::move(resume);
    if (!waiter.state_->woken) return;
  }
  waiter.Wake();
}

WaiterClock::~WaiterClock() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.NotifyAll();
  }
  thread_.join();
}

void WaiterClock::Tick() {
  const auto is_due = [](const Waiter& waiter) {
    MutexLock lock(waiter.state_->mutex);
    return Now() >= waiter.state_->due;
  };
  MutexLock lock(mutex_);
  while (!stopping_) {
    std::erase_if(watched_, [&](const Waiter& waiter) {
      if (is_due(waiter)) waiter.Wake();
      return waiter.woken();
    });
    if (watched_.empty()) mutex_.Wait();
    if (!stopping_) mutex_.WaitUntil(After(kTick));
  }
}

}  // namespace shardline
