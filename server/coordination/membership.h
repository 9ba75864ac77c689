#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "cluster/cluster.h"
#include "common/mutex.h"
#include "proto/pserver.pb.h"

namespace shardline {

// "trainer 3", or "trainers 1, 3".
std::string NameTrainers(const std::vector<int>& ranks);

// Adds nothing if either list is empty.
void AddWait(const std::vector<int>& waiting, const std::vector<int>& awaited,
             std::string_view what, proto::ShardStatus& status);

// Which trainers are present and alive, and whether the job has failed. Thread-safe.
class Membership {
 public:
  // `loss` says how a pserver comes not to know a trainer that had joined it.
  Membership(int trainers, Timeouts timeouts, std::string loss);

  // A second process that joins with the same rank replaces the first, if it names it, and the
  // first has left or fallen silent, and the job is not stopping. Fills in `occupant`,
  // `occupant_alive` and `fresh`.
  absl::StatusOr<proto::JoinResponse> Join(const proto::Caller& caller, uint64_t replaces,
                                           bool stopping);

  // Around a restart: nobody is missed for the progress timeout; a trainer is a member as before;
  // every deadline begins anew.
  void Suspend();
  absl::Status Reinstate(const proto::Caller& caller, bool left);
  void Resume();

  // Adds the trainers to `status`.
  void Describe(proto::ShardStatus& status);

  // Takes a call as a sign of life. Fails if the caller is not a member or the job has failed.
  absl::Status Admit(const proto::Caller& caller);

  // An `outcome` that is an error fails the job.
  absl::Status Leave(const proto::Caller& caller, const absl::Status& outcome);

  // Fails the job, unless it has failed already.
  void Fail(const absl::Status& cause);
  bool AllHaveJoined();
  bool NoneHasJoined();

  // Returns when all trainers have left, or with the first failure: a trainer reported one, did
  // not join in time, or fell silent.
  absl::Status AwaitEnd();

  // After a failure, gives the remaining trainers a moment to call and hear the cause.
  void AwaitDepartures();
  // Cuts that moment to a second, for a process that has been told to end.
  void Hurry();

 private:
  enum class State { kAwaited, kActive, kGone };

  struct Trainer {
    State state = State::kAwaited;
    uint64_t incarnation = 0;
    std::set<uint64_t> replaced;
    // When it will have been silent for too long.
    Deadline deadline;
    Deadline last_call = Now();
    // False while `last_call` is only the time at which this pserver came back.
    bool heard = false;
  };

  void Hear(Trainer& trainer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Wakes those that wait for the end, if it has come.
  void SetState(Trainer& trainer, State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AllAre(State state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::StatusOr<Trainer*> Find(const proto::Caller& caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Trainer*> FindMember(const proto::Caller& caller)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireSilent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The first moment at which a trainer may have been silent for too long, even one that is still
  // to join.
  Deadline NextDeadline() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Timeouts timeouts_;
  const std::string loss_;
  Monitor mutex_;
  // By State.
  std::array<int, 3> counts_ ABSL_GUARDED_BY(mutex_);
  std::vector<Trainer> trainers_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Duration farewell_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
