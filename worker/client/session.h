#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/cluster.h"
#include "common/shard.h"
#include "common/thread_pool.h"

namespace shardline::internal {

// A trainer's membership in its job: who it is, and its shards.
class Session {
 public:
  Session(const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards);

  // What a process finds when it joins.
  struct Arrival {
    // The last push of this rank that every shard has applied.
    int64_t step = 0;
    // An earlier process had the rank.
    bool replaces_another = false;
    // That of the last meeting that has ended.
    int64_t phase = 0;
  };

  absl::StatusOr<Arrival> Join();
  void Leave(const absl::Status& outcome);

  // Runs `call(shard, index)` for all shards at once, and returns the first error. Thread-safe.
  absl::Status ForEachShard(absl::FunctionRef<absl::Status(Shard&, int)> call);

  // Every shard has applied this trainer's pushes up to `step`.
  void NoteAcknowledged(int64_t step);

  void BeginPhase(int64_t phase);
  int64_t phase() const { return phase_; }
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view purpose,
                                                     std::string_view value);

  template <typename Request>
  Request NewRequest() const {
    Request request;
    *request.mutable_caller() = caller();
    return request;
  }

  proto::Caller caller() const;
  int rank() const { return cluster_.index; }
  const Timeouts& timeouts() const { return cluster_.timeouts; }
  int trainers() const { return cluster_.trainers; }
  Shard& shard(int index) const { return *shards_[index]; }
  int shards() const { return static_cast<int>(shards_.size()); }

 private:
  const Cluster cluster_;
  const std::vector<std::unique_ptr<Shard>> shards_;
  const uint64_t incarnation_;
  std::atomic<int64_t> acknowledged_step_ = 0;
  int64_t phase_ = 0;
  int64_t rounds_ = 0;
  ThreadPool pool_;
};

// A value that no other process will draw, and not 0.
uint64_t Nonce();

}  // namespace shardline::internal
