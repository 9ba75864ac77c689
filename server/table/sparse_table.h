#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/thread_pool.h"
#include "proto/table.pb.h"
#include "rpc/table_spec.h"
#include "server/table/bucket.h"

namespace shardline {

// One shard's part of a table that has a row for every uint64. Only rows that were updated or
// inserted are stored; the others are computed from (seed, table name, id) when they are read.
//
// Thread-safe, with each row read and updated as a whole. Ids may come in any order, but sorted by
// HashId they take each lock once.
class SparseTable {
 public:
  struct Frozen {
    int64_t rows = 0;
    bool changes_only = false;
  };

  // `spec` must have passed ValidateSpec. The rows of a table that is `evictable`, or has an age
  // limit, carry a stamp: the count of updates when they were last updated.
  explicit SparseTable(proto::TableSpec spec, int64_t updates = 0, bool evictable = false);

  // Copies the weights of each id into `weights`. Stores nothing.
  void Gather(std::span<const uint64_t> ids, float* weights) const;

  // Takes one optimizer step for `ids`, which must be distinct, and applies the spec's retention.
  // Counts as an update even if empty. `tuned`, if set, stands in for the spec's optimizer.
  void Update(std::span<const uint64_t> ids, const float* gradients, int64_t trainer_step,
              ThreadPool& pool, const proto::Optimizer* tuned = nullptr);

  // Stores those rows that are not stored yet. A null `state` stands for zeros, and null `stamps`
  // for now.
  void Insert(std::span<const uint64_t> ids, const float* weights, const float* state,
              const uint32_t* stamps = nullptr);

  // Replaces the weights of `ids`, and keeps their state.
  void Assign(std::span<const uint64_t> ids, const float* weights);

  // Forgets the rows of `ids`, with their state and their counts toward admission.
  void Remove(std::span<const uint64_t> ids);

  // Visits the first `most` rows of a bucket whose hash is at least `from_hash`, in the order of
  // their hashes. Returns the hash of the next, if it has one.
  std::optional<uint64_t> Scan(int bucket, uint64_t from_hash, size_t most,
                               Bucket::RowVisitor visit);

  // These copy the optimizer's state of stored rows out and in, and pass over other ids.
  void GatherState(std::span<const uint64_t> ids, float* state) const;
  void AssignState(std::span<const uint64_t> ids, const float* state);

  // The positions of those of `ids` that are not stored.
  std::vector<size_t> FindAbsent(std::span<const uint64_t> ids) const;

  // Removes about the least recently updated `share` of a stamped table, and at least one row.
  // Returns the age that EvictFromAge removes the same rows with.
  int32_t EvictOldest(double share);
  void EvictFromAge(int32_t least_age);

  // These copy a table that does not change meanwhile. A whole row has row_floats(): the weights,
  // the optimizer's state and any stamp.
  std::vector<uint64_t> IdsIn(int bucket);
  void GatherWhole(std::span<const uint64_t> ids, float* rows) const;
  void InsertWhole(std::span<const uint64_t> ids, const float* rows);

  // Begins a snapshot; no change may be under way. It has only the changes since the last one if
  // that is asked for, there was one, and no row has been removed since.
  Frozen Freeze(bool changes_only);
  // Visits the snapshot's rows in one bucket. Each is the weights, the optimizer's state and any
  // stamp. Every bucket must be thawed before the next Freeze.
  void Thaw(int bucket, Bucket::RowVisitor visit);

  const proto::TableSpec& spec() const { return spec_; }
  // The table of AdmissionSpec, or null.
  const std::shared_ptr<SparseTable>& admission_counts() const { return admission_counts_; }
  bool stamped() const { return stamped_; }
  int64_t state_floats() const { return state_floats_; }
  int64_t row_floats() const { return storage_.rows.row_floats(); }
  int64_t rows() const { return storage_.rows.size(); }
  int64_t updates() const { return updates_; }
  void set_updates(int64_t updates) { updates_ = updates; }
  int64_t evicted_rows() const { return evicted_rows_; }

  // The memory of a row with its share of the index, that of the table without its admission
  // counts, and what `count` more rows would add.
  int64_t row_bytes() const;
  int64_t bytes() const { return storage_.rows.capacity() * row_bytes(); }
  int64_t GrowthFor(int64_t count) const;
  // The memory that a snapshot takes at present.
  int64_t copied_bytes() const { return storage_.copied_bytes; }

 private:
  class Block;
  // Neighbouring buckets share a lock. To take one stalls the core, and with a lock for each bucket
  // a batch of a thousand ids would do that for nearly every id.
  struct alignas(kCacheLineBytes) Lock : Mutex {};
  static constexpr int kLocks = 64;

  Mutex& LockOf(const Bucket& bucket) const {
    return locks_[(&bucket - buckets_.data()) / (kBuckets / kLocks)];
  }
  void Initialize(uint64_t id, float* weights) const {
    initializer_.Fill(id, {weights, weights + dim_});
  }
  float* Add(Bucket& bucket, uint64_t id, uint64_t hash);
  void Stamp(float* row, uint32_t stamp) const;
  // How many updates before `update` the row had its last.
  int32_t Age(const float* row, int64_t update) const;

  // Counts an update of each id that is not stored, and returns for all whether they may be.
  std::vector<bool> Admit(std::span<const uint64_t> ids, ThreadPool& pool);
  void EvictExpired(int64_t update);
  void Evict(Bucket& bucket, int64_t update, int64_t least_age);

  const proto::TableSpec spec_;
  const int64_t dim_;
  const int64_t state_floats_;
  const bool stamped_;
  const RowInitializer initializer_;
  BucketStorage storage_;
  mutable std::vector<Bucket> buckets_;
  mutable std::array<Lock, kLocks> locks_;
  std::shared_ptr<SparseTable> admission_counts_;
  std::atomic<int64_t> updates_;
  std::atomic<int64_t> evicted_rows_ = 0;
  // The last snapshot and the changed rows together are the table.
  std::atomic<bool> changes_suffice_ = false;
};

}  // namespace shardline
