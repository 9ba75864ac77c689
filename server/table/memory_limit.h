#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "common/machine.h"
#include "server/table/incoming_push.h"

namespace shardline {

// The memory of `tables` and their admission counts.
int64_t BytesOf(const TableList& tables);

// What `push` would add to that if all of its rows were new.
int64_t MostGrowth(const IncomingPush& push);

// A bound on the memory of a shard's tables.
struct MemoryLimit {
  // The default of a process that has `memory` to itself. It leaves room for buffers, a snapshot
  // and the system.
  static int64_t ShareOf(int64_t memory);

  // Makes sure that `push` fits, by evicting from its tables if that is allowed. Nothing else may
  // change `tables` meanwhile. `evicted` hears of each eviction, as EvictFromAge would repeat it.
  absl::Status MakeRoom(
      const TableList& tables, const IncomingPush& push,
      absl::FunctionRef<void(const SparseTable&, int32_t least_age)> evicted) const;

  // The error for something that does not fit.
  absl::Status Exceeded(std::string_view by_what) const;

  int64_t bytes = ShareOf(AvailableMemory());
  bool evict = false;
};

}  // namespace shardline
