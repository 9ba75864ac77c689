#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "common/mutex.h"
#include "common/thread_pool.h"
#include "proto/table.pb.h"
#include "server/row_index.h"
#include "server/row_store.h"

namespace shardline {

// One shard's part of a table that has a row for every uint64. Only rows that were updated or
// inserted are stored; the others are computed from (seed, table name, id) when they are read.
//
// Thread-safe, with each row read and updated as a whole. Ids may come in any order, but sorted by
// HashId they take one lock for each bucket instead of one for each id.
class SparseTable {
 public:
  struct StoredRow {
    uint64_t id;
    // The weights, then the optimizer's state.
    const float* floats;
  };

  // `spec` must have passed ValidateSpec.
  explicit SparseTable(proto::TableSpec spec, int64_t updates = 0);

  // Copies the weights of each id into `weights`. Stores nothing.
  void Gather(std::span<const uint64_t> ids, float* weights) const;

  // Takes one optimizer step for `ids`, which must be distinct. Counts as an update even if empty.
  void Update(std::span<const uint64_t> ids, const float* gradients, int64_t trainer_step,
              ThreadPool& pool);

  // Stores those rows that are not stored yet. A null `state` stands for zeros.
  void Insert(std::span<const uint64_t> ids, const float* weights, const float* state);

  // Replaces the weights of `ids`, and keeps their state.
  void Assign(std::span<const uint64_t> ids, const float* weights);

  // In HashId order. The floats may be read only while no update runs.
  std::vector<StoredRow> ListRows() const;

  const proto::TableSpec& spec() const { return spec_; }
  int64_t rows() const { return store_.size(); }
  int64_t updates() const { return updates_; }

 private:
  struct alignas(kCacheLineBytes) Bucket {
    Mutex mutex;
    // Guarded by `mutex`, as are the rows that it points to.
    RowIndex index;
  };
  class Block;

  void Initialize(uint64_t id, float* weights) const;

  const proto::TableSpec spec_;
  const int64_t dim_;
  const uint64_t initializer_key_;
  RowStore store_;
  mutable std::vector<Bucket> buckets_;
  std::atomic<int64_t> updates_;
};

}  // namespace shardline
