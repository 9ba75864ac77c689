#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "proto/journal.pb.h"
#include "server/coordination/waiter.h"

namespace shardline {

// Where trainers meet and exchange small values, one all-gather after another. Thread-safe.
class Rendezvous {
 public:
  // Writes a note into a journal, from which a restarted process gives it to Restore.
  using Recorder = std::function<absl::Status(const proto::Note&)>;

  Rendezvous(int trainers, absl::Duration timeout, Recorder record);

  // Answers when every trainer has come to this all-gather or has left the job. A trainer whose
  // answer was lost, or that was restarted, may come again to an all-gather that has ended: the
  // last one, or one of the phases that Client::BeginPhase lists.
  Poll AllGather(const proto::AllGatherRequest& request, proto::AllGatherResponse& response,
                 const Waiter& waiter);

  // No all-gather waits for a trainer that is absent.
  void SetPresent(int rank, bool present);
  // Takes a process that has been replaced out of the open all-gather. Returns how many all-gathers
  // of phase 0 it has come to.
  int64_t Withdraw(int rank);

  // That of the last all-gather that has ended.
  int64_t phase();
  // Fails if trainer `rank` has left, or is waiting here, and so cannot come for a step elsewhere.
  absl::Status CheckCanStep(int rank, int waiting_rank);
  void Restore(const proto::Note::Gather& gather);
  void DescribeWaits(proto::ShardStatus& status);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  // The phase and the round.
  using Number = std::pair<int64_t, int64_t>;
  using Gathers = std::map<Number, proto::Note::Gather>;

  bool HasEnded(Number number) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<int> Awaited() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether the open all-gather, or else the next, waits for this trainer.
  bool IsAwaited(int rank) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndIfComplete() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Keep(proto::Note::Gather gather) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetOldGathers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Forget(Gathers::iterator gather) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  const Recorder record_;
  Mutex mutex_;
  Waiters waiters_ ABSL_GUARDED_BY(mutex_);
  int awaited_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> present_ ABSL_GUARDED_BY(mutex_);
  std::optional<proto::Note::Gather> open_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::optional<std::string>> values_ ABSL_GUARDED_BY(mutex_);
  Gathers ended_ ABSL_GUARDED_BY(mutex_);
  int64_t ended_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
