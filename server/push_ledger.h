#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"

namespace shardline {

// Which pushes of each trainer a shard has applied. It applies each once, and can stop the flow at
// a chosen push of every trainer, so that all shards save the same set of them. Thread-safe.
class PushLedger {
 public:
  PushLedger(int trainers, absl::Duration timeout);

  // Waits while the push is held back. Once let in, it stays so. It must not leave out a step, so
  // the trainer's `previous_step` must have been applied.
  absl::Status Admit(int rank, int64_t previous_step, int64_t step);

  // Admits the push and calls `apply`, unless it was applied before. A repeat that overtakes the
  // original waits for it.
  absl::Status ApplyOnce(int rank, int64_t previous_step, int64_t step,
                         absl::FunctionRef<absl::Status()> apply);

  // Waits until `step` of every trainer but `rank` has been applied, and returns the lowest of
  // their steps. Waits for no trainer that is absent, and for none after StopWaiting.
  absl::StatusOr<int64_t> AwaitOthers(int rank, int64_t step);
  void SetPresent(int rank, bool present);
  void StopWaiting();

  // Holds back every push that has not been let in, and returns each trainer's last that has.
  std::vector<int64_t> Hold();
  // Lets in the pushes up to `steps`, and waits until exactly those have been applied.
  absl::Status DrainTo(std::span<const int64_t> steps);
  void Release();

  int64_t applied(int rank);
  // Continues from a checkpoint.
  void Reset(std::span<const int64_t> steps);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  struct Account {
    int64_t admitted = 0;
    int64_t applied = 0;
    bool applying = false;
    bool present = true;
  };

  const absl::Duration timeout_;
  Monitor mutex_;
  std::vector<Account> accounts_ ABSL_GUARDED_BY(mutex_);
  bool held_ ABSL_GUARDED_BY(mutex_) = false;
  bool waiting_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
