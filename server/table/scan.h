#pragma once

#include "absl/status/statusor.h"
#include "proto/pserver.pb.h"
#include "server/table/shard_place.h"

namespace shardline {

// Answers the call Scan. `tables` are by handle.
absl::StatusOr<proto::ScanResponse> ScanTable(const proto::ScanRequest& request,
                                              const TableList& tables, ShardPlace place);

}  // namespace shardline
