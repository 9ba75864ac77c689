// Counts, lists and removes the rows that the pservers store of a sparse table.
#pragma once

#include <span>
#include <vector>

#include "shardline/table.h"
#include "worker/client/plans.h"
#include "worker/client/session.h"

namespace shardline::internal {

absl::StatusOr<TableSummary> SummarizeRows(Session& session, const OpenTable& table);
absl::Status ScanRows(Session& session, const OpenTable& table, TableScan& scan);
// By shard.
absl::StatusOr<std::vector<PackedPush>> PackRemovals(Session& session, const OpenTable& table,
                                                     std::span<const uint64_t> ids);

}  // namespace shardline::internal
