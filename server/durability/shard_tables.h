#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <vector>

#include "common/thread_pool.h"
#include "server/durability/byte_budget.h"
#include "server/durability/journal.h"
#include "server/table/memory_limit.h"

namespace shardline {

// A shard's open tables. Every change to them passes through here, where it is kept within the
// memory limit, journaled, and kept clear of the moment of a snapshot. Thread-safe.
class ShardTables {
 public:
  // A snapshot that is being written.
  struct Saving {
    // The journal's first segment with pushes that it does not have.
    int64_t segment = 0;
    int tables = 0;
    // The last push of each trainer that it has, as the log counts them.
    std::vector<int64_t> steps;
    std::shared_future<absl::StatusOr<proto::SaveResponse>> outcome;
  };

  // Large updates are spread over `threads`.
  ShardTables(int trainers, int threads, MemoryLimit limit, Journal& journal,
              absl::Duration timeout);

  // Returns the table's handle.
  absl::StatusOr<int> Open(const proto::TableSpec& spec);
  TableList list();
  const MemoryLimit& limit() const { return limit_; }

  // Applies all of a checked push or none of it, and returns when it may be acknowledged.
  absl::Status Apply(const IncomingPush& push);

  // Takes a snapshot, and writes it on a thread of its own. The one before must have been written.
  absl::StatusOr<Saving> StartSaving(const std::filesystem::path& path, bool incremental);
  // Waits until `saving` has its outcome, if it was ever started.
  absl::Status AwaitFile(const Saving& saving) const;

  // Puts `tables` in place of the first that were opened, with the trainers at `steps`. Returns the
  // segment that begins then.
  absl::StatusOr<int64_t> Replace(const TableList& tables, std::span<const int64_t> steps);

  // The whole share, whose tables do not change until `pause` is let go.
  struct Paused {
    Share share;
    std::shared_ptr<const void> pause;
  };
  absl::StatusOr<Paused> Pause();

  // The size of the pushes since the last snapshot or Replace.
  int64_t pushed_bytes() const { return pushed_bytes_; }

 private:
  class Turn;

  absl::StatusOr<Journal::Receipt> RecordAndApply(const IncomingPush& push);
  // Waits until a snapshot's copies leave room for those that a push of `bytes` will make.
  absl::Status AwaitSnapshot(const TableList& tables, int64_t bytes);

  const MemoryLimit limit_;
  const absl::Duration timeout_;
  Journal& journal_;
  ThreadPool pool_;

  Mutex mutex_;
  TableList tables_ ABSL_GUARDED_BY(mutex_);
  // As they were opened.
  std::vector<proto::TableSpec> specs_ ABSL_GUARDED_BY(mutex_);
  std::vector<int64_t> steps_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> pushed_bytes_ = 0;

  // Pushes share it, unless memory is short or a copy must apply them in the same order.
  ByteBudget gate_;
  // The MostGrowth of the pushes that are under way.
  std::atomic<int64_t> claimed_ = 0;
  Monitor snapshot_mutex_;
  bool frozen_ ABSL_GUARDED_BY(snapshot_mutex_) = false;
};

}  // namespace shardline
