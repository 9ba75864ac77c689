// The two ends of a stream of changes. proto/replication.proto explains them.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/thread_pool.h"
#include "server/durability/outbox.h"

namespace shardline {

// Returns false if the stream has broken, and then so do the two below.
using ChangeSink = absl::FunctionRef<bool(proto::Change&)>;

// Both send in pieces of about kChunkBytes. The tables of `share` must not change meanwhile.
bool SendChange(proto::Change change, ChangeSink send);
bool SendShare(const Share& share, ChangeSink send);

// A copy of a pserver's share. It is always one that the pserver has had: half a push, or half of a
// whole share, is kept aside.
class Mirror {
 public:
  // Rows are `evictable` as for SparseTable. Large updates are spread over `threads`.
  Mirror(ShardPlace place, int trainers, bool evictable, int threads);

  // Takes the next message of a stream. If that completes a change, it calls `confirm` with the new
  // position, as soon as the change is sure to be applied.
  absl::Status Take(const proto::Change& change, absl::FunctionRef<void(int64_t)> confirm);
  // Call when a stream has ended.
  void DropUnfinished();

  // Empty until a whole share has come.
  const std::optional<Share>& share() const { return share_; }

 private:
  absl::Status TakePartOfWhole(const proto::Change& change);
  absl::Status TakePush(const proto::Change& change, absl::FunctionRef<void(int64_t)> confirm);
  absl::Status AddTable(int handle, const proto::TableSpec& spec, int64_t updates,
                        Share& share) const;

  const ShardPlace place_;
  const int trainers_;
  const bool evictable_;
  ThreadPool pool_;
  std::optional<Share> share_;
  std::optional<Share> arriving_;
  std::optional<IncomingPush> push_;
};

}  // namespace shardline
