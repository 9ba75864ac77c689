#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "proto/pserver.pb.h"

namespace shardline {

// Where trainers meet and exchange small values, one numbered round after another. Thread-safe.
class Rendezvous {
 public:
  Rendezvous(int trainers, absl::Duration timeout);

  // Waits until every trainer has come to this round or has left the job. A trainer whose answer
  // was lost may ask for its last round again.
  absl::StatusOr<proto::AllGatherResponse> Meet(const proto::AllGatherRequest& request);

  // No round waits for a trainer that is absent.
  void SetPresent(int rank, bool present);

  // Makes waiting and later calls return `cause`.
  void Abort(const absl::Status& cause);

 private:
  std::vector<int> Awaited() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishRoundIfComplete() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration timeout_;
  Monitor mutex_;
  std::vector<bool> present_ ABSL_GUARDED_BY(mutex_);
  // The open round.
  int64_t round_ ABSL_GUARDED_BY(mutex_) = 1;
  std::optional<std::string> purpose_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::optional<std::string>> values_ ABSL_GUARDED_BY(mutex_);
  // No trainer can be more than one round behind, so one answer is all there is to keep.
  proto::AllGatherResponse last_answer_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
