#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "proto/journal.pb.h"
#include "server/coordination/waiter.h"

namespace shardline {

// Collects the trainers that call Worker::Save, so that one checkpoint has the pushes of them all,
// and has the lowest rank among them write it. Thread-safe.
//
// Some programs save on one trainer only, so unlike a barrier it does not insist on everyone. It
// does not wait for a trainer that has left, or that is itself waiting for one that is here. It
// passes over a trainer that comes no closer to the step of those here for a few seconds, and then
// does not wait for that one again until it has called. A trainer that calls late writes a
// checkpoint of its own, unless the last has its pushes.
class SaveBarrier {
 public:
  // Gives the trainers and the waits of the shard's status.
  using Observer = std::function<proto::ShardStatus()>;
  // Hears of each decision, before any trainer does. A pserver that takes this one's place gives
  // the last to Restore.
  using Recorder = std::function<void(const proto::Note::Saves&)>;

  SaveBarrier(int trainers, absl::Duration timeout, Observer observe, Recorder record);

  // Answers when the caller is to write, or when a checkpoint has its pushes.
  Poll Begin(const proto::BeginSaveRequest& request, proto::BeginSaveResponse& response,
             const Waiter& waiter);
  void End(const proto::EndSaveRequest& request);

  // For a process that has left or has been replaced. If it was writing, another will.
  void Withdraw(int rank);

  void Restore(const proto::Note::Saves& saves);
  void DescribeWaits(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  // kIncluded is for those whose pushes the checkpoint that is being written will have.
  enum class State { kAway, kWaiting, kIncluded };

  struct Trainer {
    State state = State::kAway;
    proto::BeginSaveRequest request;
    Deadline came;
    absl::StatusOr<std::string> answer = "";
    // Its step in the last checkpoint, if that was written without it.
    std::optional<int64_t> saved_step;
    bool passed_over = false;
    // While others wait for it: its step when last seen, and when their patience ends.
    int64_t seen_step = 0;
    std::optional<Deadline> awaited_until;
    Waiters calls;
  };

  void SetState(int rank, State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Answers a trainer that waits, if the last checkpoint will do for it.
  void OfferLast(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Record() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<int> Ranks(State state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Those that `waiting` must still wait for.
  std::vector<int> Awaited(const std::vector<int>& waiting) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Picks a writer if nobody is awaited.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetWriter() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  const Observer observe_;
  const Recorder record_;
  Mutex mutex_;
  // Those in kWaiting. The first of them looks now and then at what the others are doing.
  std::set<int> waiting_ ABSL_GUARDED_BY(mutex_);
  Deadline next_look_ ABSL_GUARDED_BY(mutex_);
  std::vector<Trainer> trainers_ ABSL_GUARDED_BY(mutex_);
  std::optional<int> writer_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> awaited_ ABSL_GUARDED_BY(mutex_);
  // The last checkpoint, and the folder that it was asked for in.
  std::string checkpoint_ ABSL_GUARDED_BY(mutex_);
  std::string folder_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
