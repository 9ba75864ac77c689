#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "proto/status.pb.h"
#include "server/coordination/waiter.h"

namespace shardline {

// Which pushes of each trainer a shard has applied. It applies each once, and can stop the flow at
// a chosen push of every trainer, so that all shards save the same set of them. Thread-safe.
class PushLedger {
 public:
  // One try to bring a push to the shard.
  struct Entry {
    int rank = 0;
    int64_t previous_step = 0;
    int64_t step = 0;
    bool joint = false;
    // Set by ApplyOnce, which must then be asked until it answers.
    bool applying = false;
  };

  PushLedger(int trainers, absl::Duration timeout);

  // Has no answer while the push is held back. Once let in, it stays so. It must not leave out a
  // step, so the trainer's `previous_step` must have been applied.
  Poll Admit(const Entry& push, const Waiter& waiter);

  // Admits the push and asks `apply` until that answers, unless the push was applied before. A
  // repeat that overtakes the original has no answer until that has.
  Poll ApplyOnce(Entry& push, const Waiter& waiter, absl::FunctionRef<Poll()> apply);

  // Takes back the admission of a push that will not be applied, so that no checkpoint waits for
  // it. One that needs it, because another shard has applied it, fails with `cause`.
  void Refuse(int rank, const absl::Status& cause);

  // Answers when `step` of every trainer but `rank` has been applied, with the `lowest` of
  // their steps. Waits for no trainer that is absent, and for none after StopWaiting.
  Poll AwaitOthers(int rank, int64_t step, int64_t& lowest, const Waiter& waiter);
  // `data_ends` is as in AwaitOthersRequest. Returns whether that is more than before.
  bool NoteDataEnds(int rank, int64_t data_ends);
  void SetPresent(int rank, bool present);
  void StopWaiting();

  // Holds back every push that has not been let in, and returns each trainer's last that has. That
  // leaves out a joint push which waits for one of `holder`, as the holder is not going to push.
  std::vector<int64_t> Hold(int holder = 0);
  // Lets in the pushes up to `steps`, and waits until exactly those have been applied. Fails with
  // FailedPrecondition if the hold has been released or overtaken.
  absl::Status DrainTo(std::span<const int64_t> steps);
  void Release();
  void ReleaseIfHeldBy(int rank);
  bool held();

  int64_t applied(int rank);
  int64_t admitted(int rank);
  // Continues from a checkpoint.
  void Reset(std::span<const int64_t> steps);

  // After a restart that may have lost pushes, in addition to `lost_before`.
  void ExpectGaps(int64_t lost_before);
  // Takes a trainer's word that its pushes up to `step` were applied, if a gap is expected, and
  // returns how many that shows to be lost. With `next_follows`, it is the last word.
  int64_t SkipTo(int rank, int64_t step, bool next_follows);
  int64_t lost();

  // Adds the steps to the trainers of `status`, and the waits.
  void Describe(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  struct Account {
    int64_t admitted = 0;
    int64_t applied = 0;
    // Of the push after `applied`.
    absl::Status refusal;
    bool applying = false;
    // The push that was admitted last is.
    bool joint = false;
    bool present = true;
    bool gap_expected = false;
    // The step that it waits for the others to reach.
    int64_t awaits = 0;
    int64_t data_ends = 0;
    // Repeats of the push that is being applied.
    Waiters repeats;
    // Its own waits for the others, in case it is the last of its group.
    Waiters laggard;
  };

  // The trainers that are present and have run out of data equally often.
  struct Group {
    // Each is the step that has been applied, and the rank.
    std::set<std::pair<int64_t, int>> steps;
    // Those that wait for the group, by the step that they need.
    Waiters waiters;
  };

  // Every change to `applied`, `present` or `data_ends` is made within this.
  void Change(int rank, absl::FunctionRef<void(Account&)> change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The last push of a trainer that a checkpoint must have.
  int64_t Due(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool WaitsFor(int rank, int other) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Those of them that have not reached `step`.
  std::vector<int> Behind(int rank, int64_t step) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  Monitor mutex_;
  std::vector<Account> accounts_ ABSL_GUARDED_BY(mutex_);
  // By Account::data_ends.
  std::map<int64_t, Group> groups_ ABSL_GUARDED_BY(mutex_);
  Waiters held_back_ ABSL_GUARDED_BY(mutex_);
  bool held_ ABSL_GUARDED_BY(mutex_) = false;
  int holder_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t lost_ ABSL_GUARDED_BY(mutex_) = 0;
  bool waiting_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
