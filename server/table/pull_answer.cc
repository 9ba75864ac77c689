#include "server/table/pull_answer.h"

#include <algorithm>

#include "common/limits.h"

namespace shardline {
namespace {

absl::Status GatherRows(const SparseTable& table, std::span<const uint64_t> ids, Wire wire,
                        char* to) {
  if (wire == Wire::kFloat32 && reinterpret_cast<uintptr_t>(to) % alignof(float) == 0) {
    table.Gather(ids, reinterpret_cast<float*>(to));
    return absl::OkStatus();
  }
  const Buffer memory(ids.size() * table.spec().dim() * sizeof(float));
  const std::span<float> rows = memory.As<float>();
  table.Gather(ids, rows.data());
  if (WireCodec::Of(wire).encode(rows.data(), rows.size(), to)) return absl::OkStatus();
  return Failure("table ", table.spec().name(), ": a weight is not finite as a ", WireName(wire));
}

}  // namespace

absl::StatusOr<PullAnswer> PullAnswer::Create(const proto::PullRequest& request,
                                              const TableList& tables, ShardPlace place,
                                              size_t piece_bytes) {
  PullAnswer answer;
  answer.piece_bytes_ = piece_bytes;
  int64_t rows = 0;
  for (const proto::PullRequest::Part& part : request.parts()) {
    ASSIGN_OR_RETURN(const auto table, FindTable(tables, part.table()));
    ASSIGN_OR_RETURN(const Wire wire, FromProto(part.wire()));
    const std::span<const uint64_t> ids(part.ids().data(), part.ids().size());
    if (place.count > 1) RETURN_IF_ERROR(place.CheckOwns(ids));
    const size_t row_bytes = table->spec().dim() * WireCodec::Of(wire).value_bytes;
    answer.parts_.push_back({table, ids, wire, row_bytes});
    answer.widest_row_ = std::max(answer.widest_row_, row_bytes);
    answer.bytes_ += ids.size() * row_bytes;
    rows += std::ssize(ids);
  }
  if (rows <= kMaxIdsPerPull) return answer;
  return BadInput("one call pulls at most ", kMaxIdsPerPull, " rows, not ", rows);
}

absl::StatusOr<size_t> PullAnswer::Write(char* to) {
  size_t size = 0;
  while (size < piece_bytes_ && next_part_ < parts_.size()) {
    auto& [table, ids, wire, row_bytes] = parts_[next_part_];
    const size_t count = std::min(ids.size(), (piece_bytes_ - size - 1) / row_bytes + 1);
    RETURN_IF_ERROR(GatherRows(*table, ids.first(count), wire, to + size));
    size += count * row_bytes;
    ids = ids.subspan(count);
    if (ids.empty()) ++next_part_;
  }
  written_ += size;
  return size;
}

}  // namespace shardline
