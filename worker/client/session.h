#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cluster/cluster.h"
#include "common/thread_pool.h"
#include "rpc/shard.h"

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
    // That of the last all-gather that has ended.
    int64_t phase = 0;
    // The last push of this rank that any shard has begun to receive.
    int64_t begun_step = 0;
    // How many all-gathers of phase 0 the earlier process came to.
    int64_t rounds = 0;
    // The same for all trainers of the job, until it is started again from nothing.
    uint64_t run = 0;
    // All the job's trainers seem to have been restarted.
    bool with_the_others = false;
  };

  absl::StatusOr<Arrival> Join();
  void Leave(const absl::Status& outcome, bool stopped);

  // Runs `call(shard, index)` for all shards at once, and returns the first error. Thread-safe.
  absl::Status ForEachShard(absl::FunctionRef<absl::Status(Shard&, int)> call);
  // Those of that, which also share the work on large batches.
  ThreadPool& threads() { return pool_; }

  // Every shard has applied this trainer's pushes up to `step`.
  void NoteAcknowledged(int64_t step);

  void CountDirectGather() { ++direct_gathers_; }
  void BeginPhase(int64_t phase);
  int64_t phase() const { return phase_; }
  int64_t rounds() const { return rounds_; }
  // Large values take several rounds.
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
  const Cluster& cluster() const { return cluster_; }
  const Timeouts& timeouts() const { return cluster_.timeouts; }
  int trainers() const { return cluster_.trainers; }
  Shard& shard(int index) const { return *shards_[index]; }
  int shards() const { return static_cast<int>(shards_.size()); }

 private:
  // Joins one shard, in the place of an earlier process if there is one. Sets `request.replaces`.
  absl::StatusOr<proto::JoinResponse> TakeRank(Shard& shard, proto::JoinRequest& request) const;

  const Cluster cluster_;
  const std::vector<std::unique_ptr<Shard>> shards_;
  const uint64_t incarnation_;
  std::atomic<int64_t> acknowledged_step_ = 0;
  std::atomic<int64_t> direct_gathers_ = 0;
  int64_t phase_ = 0;
  int64_t rounds_ = 0;
  ThreadPool pool_;
};

}  // namespace shardline::internal
