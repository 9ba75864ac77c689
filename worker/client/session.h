#pragma once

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

  // Returns the last push of this rank that every shard has applied.
  absl::StatusOr<int64_t> Join();
  void Leave(const absl::Status& outcome);

  // Runs `call(shard, index)` for all shards at once, and returns the first error. Thread-safe.
  absl::Status ForEachShard(absl::FunctionRef<absl::Status(Shard&, int)> call);

  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view purpose,
                                                     std::string_view value);

  template <typename Request>
  Request NewRequest() const {
    Request request;
    *request.mutable_caller() = caller_;
    return request;
  }

  const proto::Caller& caller() const { return caller_; }
  int trainers() const { return cluster_.trainers; }
  Shard& shard(int index) const { return *shards_[index]; }
  int shards() const { return static_cast<int>(shards_.size()); }

 private:
  const Cluster cluster_;
  const std::vector<std::unique_ptr<Shard>> shards_;
  proto::Caller caller_;
  int64_t rounds_ = 0;
  ThreadPool pool_;
};

// A value that no other process will draw.
uint64_t Nonce();

}  // namespace shardline::internal
