// Waiting without a thread. A function that would have to wait takes a Waiter, keeps it and returns
// no answer. It wakes the Waiter when asking again is worthwhile. So a pserver's threads do not
// grow with its trainers, and an event costs only as much as the calls that it concerns.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"

namespace shardline {

// Empty if the caller must ask again.
using Poll = std::optional<absl::Status>;

// Stands for one asking, and wakes once. Copies are the same waiter. Thread-safe.
class Waiter {
 public:
  // From `deadline` on, the function must answer.
  explicit Waiter(Deadline deadline);

  bool late() const { return Now() >= deadline_; }
  void Wake() const;
  // Asks to be woken by then, if that is before the deadline.
  void WakeBy(Deadline moment) const;
  bool woken() const;

  // Returns when it has been woken, or is due to be.
  void Block() const;

 private:
  friend class WaiterClock;
  struct State;

  Deadline deadline_;
  std::shared_ptr<State> state_;
};

// Asks until there is an answer, and blocks in between.
template <typename Ask>
absl::Status Await(Deadline deadline, Ask ask) {
  while (true) {
    const Waiter waiter(deadline);
    if (Poll answer = ask(waiter)) return *std::move(answer);
    waiter.Block();
  }
}

// Those who wait for one thing, or for a count to reach their marks. Its owner's lock guards it.
class Waiters {
 public:
  std::nullopt_t Add(const Waiter& waiter, int64_t mark = 0);
  void Wake(int64_t reached = std::numeric_limits<int64_t>::max());

 private:
  std::multimap<int64_t, Waiter> by_mark_;
};

// Wakes the waiters that no thread blocks on when they are due. Thread-safe.
class WaiterClock {
 public:
  // Calls `resume` once, when `waiter` has been woken or is due. `resume` must not block.
  void Watch(const Waiter& waiter, std::function<void()> resume);
  ~WaiterClock();

 private:
  void Tick();

  Monitor mutex_;
  std::vector<Waiter> watched_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_{&WaiterClock::Tick, this};
};

}  // namespace shardline
