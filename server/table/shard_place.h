// Where a shard stands among its job's, and how calls name its tables.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/status.h"
#include "rpc/routing.h"
#include "server/table/sparse_table.h"

namespace shardline {

struct ShardPlace {
  absl::Status CheckOwns(std::span<const uint64_t> ids) const {
    for (uint64_t id : ids) {
      const int owner = ShardOfId(id, count);
      if (owner != index) return BadInput("id ", id, " belongs to pserver ", owner);
    }
    return absl::OkStatus();
  }

  // Its buckets are from the first up to the second.
  int first_bucket() const { return (index * kBuckets + count - 1) / count; }
  int end_bucket() const { return ShardPlace{index + 1, count}.first_bucket(); }
  bool Overlaps(ShardPlace other) const {
    return first_bucket() < other.end_bucket() && other.first_bucket() < end_bucket();
  }

  int index = 0;
  int count = 1;
};

// A table's position is its handle.
using TableList = std::vector<std::shared_ptr<SparseTable>>;

inline absl::StatusOr<std::shared_ptr<SparseTable>> FindTable(const TableList& tables, int handle) {
  if (handle < 0 || handle >= std::ssize(tables)) return BadInput("no table ", handle, " is open");
  return tables[handle];
}

// Each table, followed by that of its admission counts if it has one.
inline TableList WithAdmissionCounts(const TableList& tables) {
  TableList all;
  for (const auto& table : tables) {
    all.push_back(table);
    if (table->admission_counts()) all.push_back(table->admission_counts());
  }
  return all;
}

}  // namespace shardline
