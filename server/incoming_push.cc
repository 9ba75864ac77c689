#include "server/incoming_push.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/log/absl_check.h"
#include "common/vector_math.h"

namespace shardline {

absl::StatusOr<IncomingPush> IncomingPush::Create(const proto::PushHeader& header,
                                                  const TableList& tables, ShardPlace place) {
  IncomingPush push;
  push.rank_ = header.caller().rank();
  push.step_ = header.step();
  push.place_ = place;
  std::set<int> seen;
  for (const proto::PushHeader::Part& part : header.parts()) {
    ASSIGN_OR_RETURN(const auto table, FindTable(tables, part.table()));
    const std::string& name = table->spec().name();
    if (!seen.insert(part.table()).second) return BadInput("a push has table ", name, " twice");
    if (part.rows() < 0 || part.rows() > RowStore::kMaxRows - table->rows()) {
      return BadInput("table ", name, " has no room for ", part.rows(), " more rows");
    }
    push.parts_.push_back(
        {.table = table, .count = static_cast<size_t>(part.rows()), .ids = push.bytes_});
    push.bytes_ += part.rows() * sizeof(uint64_t);
  }
  for (Part& part : push.parts_) {
    part.rows = push.bytes_;
    part.rows_end = push.bytes_ += part.count * part.table->spec().dim() * sizeof(float);
    // One part is under 2^55 bytes, so stopping here keeps the sum from overflowing.
    if (push.bytes_ > size_t{1} << 60) return BadInput("a push is impossibly large");
  }
  return push;
}

absl::Status IncomingPush::CheckIds(const Part& part) const {
  const std::span<const uint64_t> ids = payload_.As<uint64_t>(part.ids, part.count);
  if (std::ranges::adjacent_find(ids, std::greater_equal(), HashId) != ids.end()) {
    return BadInput("table ", part.table->spec().name(), ": ids are repeated or out of hash order");
  }
  // In that order, the ids in between belong to the same shard as the ends.
  return place_.CheckOwns({{ids.front(), ids.back()}});
}

absl::Status IncomingPush::Check(const Buffer& payload, size_t arrived) {
  if (payload.size() != bytes_)
    return BadInput("a push has ", payload.size(), " bytes, not ", bytes_);
  payload_ = payload;
  arrived -= arrived % sizeof(float);
  for (const Part& part : parts_) {
    const size_t ids_end = part.ids + part.count * sizeof(uint64_t);
    if (part.count > 0 && checked_ < ids_end && ids_end <= arrived) RETURN_IF_ERROR(CheckIds(part));
    const size_t begin = std::max(checked_, part.rows);
    const size_t end = std::min(arrived, part.rows_end);
    if (begin < end && !AllFinite(payload_.As<float>(begin, (end - begin) / sizeof(float)))) {
      return BadInput("table ", part.table->spec().name(), ": a value is not finite");
    }
  }
  checked_ = arrived;
  return absl::OkStatus();
}

void IncomingPush::Apply(ThreadPool& pool) const {
  ABSL_CHECK_EQ(checked_, bytes_);
  for (const Part& part : parts_) {
    const std::span<const uint64_t> ids = payload_.As<uint64_t>(part.ids, part.count);
    const float* rows = payload_.As<float>(part.rows, 0).data();
    if (step_ == 0) {
      part.table->Insert(ids, rows, nullptr);
    } else {
      part.table->Update(ids, rows, step_, pool);
    }
  }
}

}  // namespace shardline
