#include "server/incoming_push.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "absl/log/absl_check.h"
#include "common/vector_math.h"

namespace shardline {
namespace {

// What is left of one trainer's gradients for one table.
struct Cursor {
  std::span<const uint64_t> ids;
  const float* rows;
};

// Merges lists that are in hash order. The rows of one id are summed in the order of the lists.
void Merge(std::vector<Cursor> lists, size_t dim, std::vector<uint64_t>& ids, float* sums) {
  const auto next_hash = [](const Cursor& list) { return HashId(list.ids.front()); };
  for (;; sums += dim) {
    std::erase_if(lists, [](const Cursor& list) { return list.ids.empty(); });
    if (lists.empty()) return;
    const auto first = std::ranges::min_element(lists, {}, next_hash);
    ids.push_back(first->ids.front());
    std::copy_n(first->rows, dim, sums);
    for (auto list = first; list != lists.end(); ++list) {
      if (list->ids.front() != ids.back()) continue;
      if (list != first) AddTo(sums, {list->rows, dim});
      *list = {list->ids.subspan(1), list->rows + dim};
    }
  }
}

absl::Status CheckSteps(const proto::PushHeader& header) {
  using Header = proto::PushHeader;
  const bool values = header.kind() == Header::FIRST_VALUES || header.kind() == Header::VALUES;
  const bool valid = values ? header.step() == 0 && header.earlier_steps() == 0
                            : header.earlier_steps() >= 0 && header.earlier_steps() < header.step();
  if (valid && Header::Kind_IsValid(header.kind())) return absl::OkStatus();
  return BadInput("a push of kind ", header.kind(), " cannot be step ", header.step(), " with ",
                  header.earlier_steps(), " earlier ones");
}

}  // namespace

absl::StatusOr<IncomingPush> IncomingPush::Create(const proto::PushHeader& header,
                                                  const TableList& tables, ShardPlace place) {
  RETURN_IF_ERROR(CheckSteps(header));
  IncomingPush push;
  push.rank_ = header.caller().rank();
  push.step_ = header.step();
  push.previous_step_ = header.step() - header.earlier_steps() - 1;
  push.kind_ = header.kind();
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

std::span<const uint64_t> IncomingPush::IdsOf(const Part& part) const {
  return payload_.As<uint64_t>(part.ids, part.count);
}

const float* IncomingPush::RowsOf(const Part& part) const {
  return payload_.As<float>(part.rows, 0).data();
}

absl::Status IncomingPush::CheckIds(const Part& part) const {
  const std::span<const uint64_t> ids = IdsOf(part);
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
    if (kind_ == proto::PushHeader::FIRST_VALUES) {
      part.table->Insert(IdsOf(part), RowsOf(part), nullptr);
    } else if (kind_ == proto::PushHeader::VALUES) {
      part.table->Assign(IdsOf(part), RowsOf(part));
    } else {
      part.table->Update(IdsOf(part), RowsOf(part), step_, pool);
    }
  }
}

absl::Status IncomingPush::ApplySum(std::span<const IncomingPush> pushes, ThreadPool& pool) {
  std::map<SparseTable*, std::vector<Cursor>> lists_by_table;
  for (const IncomingPush& push : pushes) {
    ABSL_CHECK_EQ(push.checked_, push.bytes_);
    for (const Part& part : push.parts_) {
      lists_by_table[part.table.get()].push_back({push.IdsOf(part), push.RowsOf(part)});
    }
  }
  for (auto& [table, lists] : lists_by_table) {
    const size_t dim = table->spec().dim();
    size_t most_rows = 0;
    for (const Cursor& list : lists) most_rows += list.ids.size();
    const Buffer room(most_rows * dim * sizeof(float));
    std::vector<uint64_t> ids;
    Merge(std::move(lists), dim, ids, room.As<float>(0, 0).data());
    const std::span<const float> sums = room.As<float>(0, ids.size() * dim);
    if (!AllFinite(sums)) {
      return Failure("table ", table->spec().name(), ": the sum of a step's gradients overflows");
    }
    table->Update(ids, sums.data(), pushes.front().step_, pool);
  }
  return absl::OkStatus();
}

}  // namespace shardline
