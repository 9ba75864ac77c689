#include "server/table/incoming_push.h"

#include <algorithm>
#include <functional>
#include <map>
#include <new>
#include <queue>
#include <set>
#include <utility>

#include "absl/log/absl_check.h"
#include "common/limits.h"
#include "common/vector_math.h"
#include "rpc/shard.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

// What is left of one trainer's gradients for one table.
struct Cursor {
  std::span<const uint64_t> ids;
  const float* rows;
};

// Merges lists that are in hash order. The rows of one id are summed in the order of the lists.
// Returns the number of distinct ids.
size_t Merge(std::vector<Cursor> lists, size_t dim, uint64_t* ids, float* sums) {
  // The hash of each list's next id, and the list.
  using Head = std::pair<uint64_t, size_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto offer = [&](size_t list) {
    if (!lists[list].ids.empty()) heads.emplace(HashId(lists[list].ids.front()), list);
  };
  for (size_t list = 0; list < lists.size(); ++list) offer(list);
  size_t count = 0;
  while (!heads.empty()) {
    const size_t first = heads.top().second;
    heads.pop();
    Cursor& list = lists[first];
    if (count > 0 && ids[count - 1] == list.ids.front()) {
      AddTo(sums + (count - 1) * dim, {list.rows, dim});
    } else {
      std::copy_n(list.rows, dim, sums + count * dim);
      ids[count++] = list.ids.front();
    }
    list = {list.ids.subspan(1), list.rows + dim};
    offer(first);
  }
  return count;
}

absl::Status CheckSteps(const proto::PushHeader& header) {
  using Header = proto::PushHeader;
  const bool gradients =
      header.kind() == Header::GRADIENTS || header.kind() == Header::JOINT_GRADIENTS;
  const bool valid = !gradients
                         ? header.step() == 0 && header.earlier_steps() == 0
                         : header.earlier_steps() >= 0 && header.earlier_steps() < header.step();
  if (valid && Header::Kind_IsValid(header.kind())) return absl::OkStatus();
  return BadInput("a push of kind ", header.kind(), " cannot be step ", header.step(), " with ",
                  header.earlier_steps(), " earlier ones");
}

absl::Status NotFinite(const IncomingPush::Part& part) {
  return BadInput("table ", part.table->spec().name(), ": a value is not finite");
}

std::string_view TakeUpTo(size_t size, std::string_view& bytes) {
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(taken.size());
  return taken;
}

}  // namespace

absl::StatusOr<IncomingPush> IncomingPush::Create(const proto::PushHeader& header,
                                                  const TableList& tables, ShardPlace place) {
  RETURN_IF_ERROR(CheckSteps(header));
  IncomingPush push;
  push.header_ = header;
  push.place_ = place;
  std::set<int> seen;
  for (proto::PushHeader::Part& part : *push.header_.mutable_parts()) {
    ASSIGN_OR_RETURN(const auto table, FindTable(tables, part.table()));
    const std::string& name = table->spec().name();
    if (!seen.insert(part.table()).second) return BadInput("a push has table ", name, " twice");
    if (part.rows() < 0 || part.rows() > RowStore::kMaxRows - table->rows()) {
      return BadInput("table ", name, " has no room for ", part.rows(), " more rows");
    }
    if (part.has_optimizer()) {
      RETURN_IF_ERROR(WithContext(ValidateTuning(table->spec().optimizer(), part.optimizer()),
                                  "table " + name));
    }
    ASSIGN_OR_RETURN(const Wire wire, FromProto(part.wire()));
    part.clear_wire();
    const auto count = static_cast<size_t>(part.rows());
    push.parts_.push_back({.table = table, .count = count, .ids = push.bytes_, .wire = wire});
    push.sent_bytes_ = push.bytes_ += count * sizeof(uint64_t);
  }
  for (Part& part : push.parts_) {
    part.rows = push.bytes_;
    const size_t values = push.removes() ? 0 : part.count * part.table->spec().dim();
    part.rows_end = push.bytes_ += values * sizeof(float);
    push.sent_bytes_ += values * WireCodec::Of(part.wire).value_bytes;
    // One part is under 2^55 bytes, so stopping here keeps the sum from overflowing.
    if (push.bytes_ > kMaxPushBytes) {
      return BadInput("a push may bring one pserver at most ", kMaxPushBytes >> 30, " GiB");
    }
  }
  return push;
}

std::span<const uint64_t> IncomingPush::IdsOf(const Part& part) const {
  return payload_.As<uint64_t>(part.ids, part.count);
}

const float* IncomingPush::RowsOf(const Part& part) const {
  return payload_.As<float>(part.rows, 0).data();
}

absl::Status IncomingPush::CheckIds() const {
  for (const Part& part : parts_) {
    const std::span<const uint64_t> ids = IdsOf(part);
    if (ids.empty()) continue;
    if (std::ranges::adjacent_find(ids, std::greater_equal(), HashId) != ids.end()) {
      return BadInput("table ", part.table->spec().name(),
                      ": ids are repeated or out of hash order");
    }
    // In that order, the ids in between belong to the same shard as the ends.
    RETURN_IF_ERROR(place_.CheckOwns({{ids.front(), ids.back()}}));
  }
  return absl::OkStatus();
}

absl::Status IncomingPush::ReceiveIds(std::string_view& bytes) {
  const size_t end = parts_.front().rows;
  const std::string_view ids = TakeUpTo(end - received_, bytes);
  std::ranges::copy(ids, payload_.data() + received_);
  received_ += ids.size();
  return received_ == end ? CheckIds() : absl::OkStatus();
}

absl::Status IncomingPush::ReceiveRows(std::string_view& bytes) {
  const Part& part = *std::ranges::upper_bound(parts_, received_, {}, &Part::rows_end);
  const WireCodec& codec = WireCodec::Of(part.wire);
  size_t count =
      std::min(bytes.size() / codec.value_bytes, (part.rows_end - received_) / sizeof(float));
  std::string_view values;
  if (count > 0 && split_value_.empty()) {
    values = TakeUpTo(count * codec.value_bytes, bytes);
  } else {
    values = split_value_ += TakeUpTo(codec.value_bytes - split_value_.size(), bytes);
    if (values.size() < codec.value_bytes) return absl::OkStatus();
    count = 1;
  }
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): they are bytes, and counted.
  if (!codec.decode(values.data(), count, payload_.As<float>(received_, count).data())) {
    return NotFinite(part);
  }
  received_ += count * sizeof(float);
  split_value_.clear();
  return absl::OkStatus();
}

absl::Status IncomingPush::Receive(std::string_view bytes) {
  try {
    if (payload_.size() != bytes_) payload_ = Buffer(bytes_);
  } catch (const std::bad_alloc&) {
    return Failure("no memory for a push of ", bytes_, " bytes");
  }
  while (!bytes.empty()) {
    if (complete()) {
      return BadInput("a push has more than the ", sent_bytes_, " bytes that its header calls for");
    }
    RETURN_IF_ERROR(received_ < parts_.front().rows ? ReceiveIds(bytes) : ReceiveRows(bytes));
  }
  return absl::OkStatus();
}

absl::Status IncomingPush::Adopt(const Buffer& payload) {
  if (payload.size() != sent_bytes_) {
    return BadInput("a push has ", payload.size(), " bytes, not ", sent_bytes_);
  }
  if (sent_bytes_ != bytes_) return Receive({payload.data(), payload.size()});
  payload_ = payload;
  RETURN_IF_ERROR(CheckIds());
  for (const Part& part : parts_) {
    if (!AllFinite({RowsOf(part), (part.rows_end - part.rows) / sizeof(float)}))
      return NotFinite(part);
  }
  received_ = bytes_;
  return absl::OkStatus();
}

void IncomingPush::Apply(ThreadPool& pool) const {
  ABSL_CHECK(complete());
  for (int i = 0; const Part& part : parts_) {
    const proto::PushHeader::Part& listed = header_.parts(i++);
    if (header_.kind() == proto::PushHeader::FIRST_VALUES) {
      part.table->Insert(IdsOf(part), RowsOf(part), nullptr);
    } else if (header_.kind() == proto::PushHeader::VALUES) {
      part.table->Assign(IdsOf(part), RowsOf(part));
    } else if (removes()) {
      part.table->Remove(IdsOf(part));
    } else {
      part.table->Update(IdsOf(part), RowsOf(part), step(), pool,
                         listed.has_optimizer() ? &listed.optimizer() : nullptr);
    }
  }
}

absl::StatusOr<IncomingPush> IncomingPush::Sum(std::span<const IncomingPush> pushes) {
  struct Terms {
    std::shared_ptr<SparseTable> table;
    // That of the first push to have the table.
    const proto::PushHeader::Part* first = nullptr;
    std::vector<Cursor> lists;
    size_t most_rows = 0;
  };
  std::map<int, Terms> terms_by_handle;
  IncomingPush sum;
  for (const IncomingPush& push : pushes) {
    ABSL_CHECK(push.complete());
    for (int i = 0; i < push.header_.parts_size(); ++i) {
      const Part& part = push.parts_[i];
      Terms& terms = terms_by_handle[push.header_.parts(i).table()];
      terms.table = part.table;
      if (terms.first == nullptr) terms.first = &push.header_.parts(i);
      terms.lists.push_back({push.IdsOf(part), push.RowsOf(part)});
      terms.most_rows += part.count;
      sum.received_ = sum.bytes_ += part.count * sizeof(uint64_t) + part.rows_end - part.rows;
    }
  }
  sum.header_ = pushes.front().header_;
  sum.header_.clear_parts();
  // There is room for no two ids being equal, so gaps are left between the parts.
  sum.payload_ = Buffer(sum.bytes_);
  size_t next_ids = 0;
  size_t next_rows = 0;
  for (const auto& [handle, terms] : terms_by_handle)
    next_rows += terms.most_rows * sizeof(uint64_t);
  for (auto& [handle, terms] : terms_by_handle) {
    const size_t dim = terms.table->spec().dim();
    float* rows = sum.payload_.As<float>(next_rows, 0).data();
    const size_t count =
        Merge(std::move(terms.lists), dim, sum.payload_.As<uint64_t>(next_ids, 0).data(), rows);
    if (!AllFinite({rows, count * dim})) {
      return Failure("table ", terms.table->spec().name(),
                     ": the sum of a step's gradients overflows");
    }
    sum.parts_.push_back(
        {terms.table, count, next_ids, next_rows, next_rows + count * dim * sizeof(float)});
    (*sum.header_.add_parts() = *terms.first).set_rows(count);
    next_ids += terms.most_rows * sizeof(uint64_t);
    next_rows += terms.most_rows * dim * sizeof(float);
  }
  return sum;
}

std::vector<std::string_view> IncomingPush::Pieces() const {
  std::vector<std::string_view> pieces;
  const auto add = [&](size_t offset, size_t size) {
    const char* start = payload_.data() + offset;
    if (pieces.empty() || pieces.back().end() != start) pieces.emplace_back(start, 0);
    pieces.back() = {pieces.back().data(), pieces.back().size() + size};
  };
  for (const Part& part : parts_) add(part.ids, part.count * sizeof(uint64_t));
  for (const Part& part : parts_) add(part.rows, part.rows_end - part.rows);
  return pieces;
}

absl::Cord IncomingPush::Share() const {
  absl::Cord payload;
  for (std::string_view piece : Pieces()) {
    payload.Append(payload_.Share(piece.begin() - payload_.data(), piece.size()));
  }
  return payload;
}

void IncomingPush::CountIn(std::span<int64_t> steps) const {
  if (step() > 0) steps[rank()] = step();
  if (joint()) std::ranges::fill(steps, step());
}

}  // namespace shardline
