#pragma once

#include <span>
#include <vector>

#include "checkpoint/saved_rows.h"
#include "rpc/table_spec.h"
#include "server/serving/row_block.h"
#include "server/table/shard_place.h"

namespace shardline {

// One pserver's weights of a sparse table, as of one checkpoint. A bucket is a large base, and a
// small block of the rows that have changed since. The table of the next checkpoint shares the
// bases, so it is made while lookups go on in this one, at the cost of its changes alone.
class ServedTable {
 public:
  ServedTable(const proto::SavedTable& saved, ShardPlace place);

  // Takes its buckets among those of `file`, whose place is `origin`. `before` is the table as it
  // was in the checkpoint that the file was read since, or null. Returns how many rows it has read.
  absl::StatusOr<int64_t> Read(const SavedShard& file, ShardPlace origin,
                               const ServedTable* before);

  // Moves the changes of some buckets that have many into their bases. Returns whether any had.
  bool Compact();

  // The ids must be this pserver's.
  void Gather(std::span<const uint64_t> ids, float* weights) const;

  const proto::SavedTable& saved() const { return saved_; }
  int64_t bytes() const;
  // Those in memory, where a row that has changed lately counts twice.
  int64_t rows() const;

 private:
  struct Bucket {
    RowBlock base;
    // A row of the base that has been deleted is here with its initial values.
    RowBlock changes;
  };

  const Bucket& BucketOf(uint64_t hash) const {
    return buckets_[BucketOfHash(hash) - place_.first_bucket()];
  }
  // For a bucket whose rows are now `whole`.
  Bucket Replace(const RowBlock& base, RowBlock whole) const;

  proto::SavedTable saved_;
  RowInitializer initializer_;
  ShardPlace place_;
  std::vector<Bucket> buckets_;
};

}  // namespace shardline
