#include "worker/client/stored_rows.h"

#include <algorithm>

#include "rpc/routing.h"

namespace shardline::internal {

absl::StatusOr<TableSummary> SummarizeRows(Session& session, const OpenTable& table) {
  std::vector<proto::ScanResponse> parts(session.shards());
  RETURN_IF_ERROR(session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
    auto request = session.NewRequest<proto::ScanRequest>();
    request.set_table(table.handles[index]);
    ASSIGN_OR_RETURN(parts[index], shard.rows().Scan(request));
    return absl::OkStatus();
  }));
  proto::TableSpec spec = table.spec;
  *spec.mutable_initializer() = parts[0].initializer();
  const RowInitializer initializer(spec);
  TableSummary summary{
      .init_key = initializer.key, .init_range = initializer.range, .wire = table.wire};
  for (const proto::ScanResponse& part : parts) summary.rows += part.stored_rows();
  return summary;
}

absl::Status ScanRows(Session& session, const OpenTable& table, TableScan& scan) {
  if (scan.batch_rows < 1)
    return BadInput("a batch of a scan must have room for a row, not ", scan.batch_rows);
  scan.ids.clear();
  scan.rows.clear();
  while (scan.ids.empty() && scan.position) {
    const int index = ShardOfBucket(BucketOfHash(*scan.position), session.shards());
    auto request = session.NewRequest<proto::ScanRequest>();
    request.set_table(table.handles[index]);
    request.set_from_hash(*scan.position);
    request.set_most_rows(scan.batch_rows);
    ASSIGN_OR_RETURN(const proto::ScanResponse found, session.shard(index).rows().Scan(request));
    scan.ids.assign(found.ids().begin(), found.ids().end());
    scan.rows.assign(found.weights().begin(), found.weights().end());
    scan.position = found.has_next_hash() ? std::optional(found.next_hash()) : std::nullopt;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PackedPush>> PackRemovals(Session& session, const OpenTable& table,
                                                     std::span<const uint64_t> ids) {
  if (std::ssize(ids) > IdGroups::kMaxIds)
    return BadInput("table ", table.spec.name(), ": one call takes at most ", IdGroups::kMaxIds,
                    " ids");
  const IdGroups groups(ids);
  std::vector<PackedPush> pushes(session.shards(), {session.NewRequest<proto::PushHeader>()});
  for (int index = 0; index < session.shards(); ++index) {
    const int64_t first = groups.FirstOfShard(index, session.shards());
    const auto own =
        groups.ids().subspan(first, groups.FirstOfShard(index + 1, session.shards()) - first);
    auto& [header, payload] = pushes[index];
    header.set_kind(proto::PushHeader::REMOVALS);
    proto::PushHeader::Part& part = *header.add_parts();
    part.set_table(table.handles[index]);
    part.set_rows(std::ssize(own));
    payload = Buffer(own.size_bytes());
    std::ranges::copy(own, payload.As<uint64_t>().begin());
  }
  return pushes;
}

}  // namespace shardline::internal
