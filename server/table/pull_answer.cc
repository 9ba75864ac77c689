#include "server/table/pull_answer.h"

#include <algorithm>
#include <span>
#include <utility>

namespace shardline {
namespace {

absl::StatusOr<absl::Cord> GatherRows(const SparseTable& table, std::span<const uint64_t> ids,
                                      Wire wire) {
  const size_t count = ids.size() * table.spec().dim();
  const Buffer floats(count * sizeof(float));
  float* rows = floats.As<float>(0, count).data();
  table.Gather(ids, rows);
  if (wire == Wire::kFloat32) return floats.Share(0, floats.size());
  const WireCodec& codec = WireCodec::Of(wire);
  const Buffer narrow(count * codec.value_bytes);
  if (codec.encode(rows, count, narrow.data())) return narrow.Share(0, narrow.size());
  return Failure("table ", table.spec().name(), ": a weight is not finite as a ", WireName(wire));
}

}  // namespace

absl::Status AnswerPull(const proto::PullRequest& request, const TableList& tables,
                        ShardPlace place, TableService::ChunkSink sink) {
  proto::PullChunk chunk;
  absl::Cord rows;
  const auto flush = [&] {
    const int64_t end = chunk.offset() + rows.size();
    chunk.set_rows(std::exchange(rows, {}));
    absl::Status status = sink(chunk);
    chunk.Clear();
    chunk.set_offset(end);
    return status;
  };
  for (const proto::PullRequest::Part& part : request.parts()) {
    ASSIGN_OR_RETURN(const auto table, FindTable(tables, part.table()));
    ASSIGN_OR_RETURN(const Wire wire, FromProto(part.wire()));
    std::span<const uint64_t> ids(part.ids().data(), part.ids().size());
    const size_t row_bytes = table->spec().dim() * WireCodec::Of(wire).value_bytes;
    while (!ids.empty()) {
      const size_t count = std::min(ids.size(), (kChunkBytes - rows.size() - 1) / row_bytes + 1);
      RETURN_IF_ERROR(place.CheckOwns(ids.first(count)));
      ASSIGN_OR_RETURN(absl::Cord gathered, GatherRows(*table, ids.first(count), wire));
      rows.Append(std::move(gathered));
      ids = ids.subspan(count);
      if (rows.size() >= kChunkBytes) RETURN_IF_ERROR(flush());
    }
  }
  return rows.empty() ? absl::OkStatus() : flush();
}

}  // namespace shardline
