#include "server/replication/mirror.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/random.h"
#include "rpc/shard.h"

namespace shardline {
namespace {

using proto::Change;

size_t BytesOfRow(const SparseTable& table) {
  return sizeof(uint64_t) + table.row_floats() * sizeof(float);
}

bool SendRows(SparseTable& table, const Change::Which& which, ChangeSink send) {
  const size_t most = std::max<size_t>(1, kChunkBytes / BytesOfRow(table));
  std::vector<uint64_t> ids;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    std::ranges::copy(table.IdsIn(bucket), std::back_inserter(ids));
    if (ids.size() < most && bucket + 1 < kBuckets) continue;
    // In the order of this index's slots, they would pile up in one run of the other's while it
    // grows.
    Random(bucket).Shuffle(std::span(ids));
    for (std::span<const uint64_t> left = ids; !left.empty();) {
      const std::span<const uint64_t> some = left.first(std::min(most, left.size()));
      left = left.subspan(some.size());
      const Buffer payload(some.size() * BytesOfRow(table));
      std::ranges::copy(some, payload.As<uint64_t>().begin());
      table.GatherWhole(some, payload.After(some.size_bytes()).As<float>().data());
      Change change;
      *change.mutable_rows() = which;
      change.set_payload(payload.Share(0, payload.size()));
      if (!send(change)) return false;
    }
    ids.clear();
  }
  return true;
}

absl::Status TakeRows(const absl::Cord& bytes, SparseTable& table) {
  if (bytes.size() % BytesOfRow(table) != 0) return BadInput("a row is cut short");
  const Buffer payload(bytes.size());
  char* to = payload.data();
  for (std::string_view slice : bytes.Chunks()) to = std::ranges::copy(slice, to).out;
  const std::span<uint64_t> ids = payload.As<uint64_t>(0, bytes.size() / BytesOfRow(table));
  table.InsertWhole(ids, payload.After(ids.size_bytes()).As<float>().data());
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<SparseTable>> Find(const Change::Which& which, const Share& share) {
  ASSIGN_OR_RETURN(std::shared_ptr<SparseTable> table, FindTable(share.tables, which.handle()));
  if (which.admission_counts()) table = table->admission_counts();
  if (table == nullptr) return BadInput("table ", which.handle(), " has no admission counts");
  return table;
}

}  // namespace

bool SendChange(Change change, ChangeSink send) {
  absl::Cord left = change.payload();
  do {
    change.set_payload(left.Subcord(0, kChunkBytes));
    left.RemovePrefix(change.payload().size());
    if (!send(change)) return false;
    change.clear_content();
  } while (!left.empty());
  return true;
}

bool SendShare(const Share& share, ChangeSink send) {
  Change change;
  change.mutable_begin();
  if (!send(change)) return false;
  for (const auto& [key, note] : share.notes) {
    *change.mutable_note() = note;
    if (!send(change)) return false;
  }
  for (int handle = 0; handle < std::ssize(share.tables); ++handle) {
    SparseTable& table = *share.tables[handle];
    SparseTable* const counts = table.admission_counts().get();
    Change::Table& header = *change.mutable_table();
    header.set_handle(handle);
    *header.mutable_spec() = table.spec();
    header.set_updates(table.updates());
    header.set_admission_updates(counts != nullptr ? counts->updates() : 0);
    Change::Which which;
    which.set_handle(handle);
    if (!send(change) || !SendRows(table, which, send)) return false;
    which.set_admission_counts(true);
    if (counts != nullptr && !SendRows(*counts, which, send)) return false;
  }
  change.mutable_end()->mutable_steps()->Assign(share.steps.begin(), share.steps.end());
  change.set_position(share.position);
  return send(change);
}

Mirror::Mirror(ShardPlace place, int trainers, bool evictable, int threads)
    : place_(place), trainers_(trainers), evictable_(evictable), pool_(threads - 1) {}

void Mirror::DropUnfinished() {
  arriving_.reset();
  push_.reset();
}

absl::Status Mirror::Take(const Change& change, absl::FunctionRef<void(int64_t)> confirm) {
  if (change.has_begin()) {
    arriving_.emplace();
    return absl::OkStatus();
  }
  if (arriving_) {
    RETURN_IF_ERROR(TakePartOfWhole(change));
    if (change.has_end()) confirm(change.position());
    return absl::OkStatus();
  }
  const bool empty = change.content_case() == Change::CONTENT_NOT_SET && !push_;
  if (!share_ || change.position() != share_->position + (empty ? 0 : 1)) {
    return BadInput("change ", change.position(), " is out of order");
  }
  if (change.has_push() || push_) return TakePush(change, confirm);
  if (change.has_note()) Keep(change.note(), share_->notes);
  if (change.note().has_table()) {
    const proto::Note::Table& table = change.note().table();
    RETURN_IF_ERROR(AddTable(table.handle(), table.spec(), /*updates=*/0, *share_));
  }
  if (change.has_eviction()) {
    ASSIGN_OR_RETURN(const auto table, Find(change.eviction().table(), *share_));
    if (!table->stamped()) return BadInput("table ", table->spec().name(), " cannot evict");
    table->EvictFromAge(change.eviction().least_age());
  }
  confirm(share_->position = change.position());
  return absl::OkStatus();
}

absl::Status Mirror::TakePush(const Change& change, absl::FunctionRef<void(int64_t)> confirm) {
  if (change.has_push()) {
    ASSIGN_OR_RETURN(push_, IncomingPush::Create(change.push(), share_->tables, place_));
    if (push_->rank() < 0 || push_->rank() >= trainers_) return BadInput("no such trainer");
  }
  for (std::string_view slice : change.payload().Chunks()) RETURN_IF_ERROR(push_->Receive(slice));
  if (!push_->complete()) return absl::OkStatus();
  confirm(share_->position = change.position());
  push_->Apply(pool_);
  push_->CountIn(share_->steps);
  push_.reset();
  return absl::OkStatus();
}

absl::Status Mirror::AddTable(int handle, const proto::TableSpec& spec, int64_t updates,
                              Share& share) const {
  RETURN_IF_ERROR(ValidateSpec(spec));
  if (handle != std::ssize(share.tables)) return BadInput("table ", handle, " is out of order");
  share.tables.push_back(std::make_shared<SparseTable>(spec, updates, evictable_));
  return absl::OkStatus();
}

absl::Status Mirror::TakePartOfWhole(const Change& change) {
  switch (change.content_case()) {
    case Change::kNote:
      Keep(change.note(), arriving_->notes);
      return absl::OkStatus();
    case Change::kTable: {
      const Change::Table& header = change.table();
      RETURN_IF_ERROR(AddTable(header.handle(), header.spec(), header.updates(), *arriving_));
      if (const auto& counts = arriving_->tables.back()->admission_counts())
        counts->set_updates(header.admission_updates());
      return absl::OkStatus();
    }
    case Change::kRows: {
      ASSIGN_OR_RETURN(const auto table, Find(change.rows(), *arriving_));
      return TakeRows(change.payload(), *table);
    }
    case Change::kEnd:
      if (change.end().steps_size() != trainers_) return BadInput("it lacks a trainer's step");
      arriving_->steps.assign(change.end().steps().begin(), change.end().steps().end());
      arriving_->position = change.position();
      share_ = std::exchange(arriving_, std::nullopt);
      return absl::OkStatus();
    default:
      return BadInput("a whole share is interrupted");
  }
}

}  // namespace shardline
