#include "server/durability/shard_tables.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/limits.h"
#include "google/protobuf/util/message_differencer.h"
#include "rpc/table_spec.h"
#include "server/durability/snapshot.h"

namespace shardline {
namespace {

constexpr int64_t kWholeGate = 1 << 30;

// The memory for a snapshot's copies: this share of the tables', or this much if that is more.
constexpr double kCopyShare = 0.08;
constexpr int64_t kLeastCopyBytes = 64 << 20;

absl::Status CheckSame(const proto::TableSpec& open, const proto::TableSpec& spec) {
  std::string changes;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&changes);
    if (differencer.Compare(open, spec)) return absl::OkStatus();
  }
  std::ranges::replace(changes, '\n', ' ');
  return BadInput("table ", spec.name(), " is already open with other settings: ", changes);
}

absl::Status FileIsLate(absl::Duration waited) {
  return Failure("waited ", waited, " for a checkpoint's file (SHARDLINE_PROGRESS_TIMEOUT)");
}

// Every trainer sends a tensor's first values, and only one's need journaling.
bool ChangesNothing(const IncomingPush& push) {
  return push.header().kind() == proto::PushHeader::FIRST_VALUES &&
         std::ranges::all_of(push.parts(), [&](const IncomingPush::Part& part) {
           return part.table->FindAbsent(push.IdsOf(part)).empty();
         });
}

proto::Change::Eviction DescribeEviction(const TableList& tables, const SparseTable& victim,
                                         int32_t least_age) {
  const auto found = std::ranges::find_if(tables, [&](const auto& table) {
    return table.get() == &victim || table->admission_counts().get() == &victim;
  });
  proto::Change::Eviction eviction;
  eviction.mutable_table()->set_handle(static_cast<int>(found - tables.begin()));
  eviction.mutable_table()->set_admission_counts(found->get() != &victim);
  eviction.set_least_age(least_age);
  return eviction;
}

}  // namespace

// The right to change the tables, alone or beside others.
class ShardTables::Turn {
 public:
  Turn(ShardTables& tables, bool alone) : claim_(tables.gate_, alone ? kWholeGate : 1) {
    if (claim_.GrantedBy(After(tables.timeout_))) return;
    status = Failure("waited ", tables.timeout_, " for other pushes (SHARDLINE_PROGRESS_TIMEOUT)");
  }

  absl::Status status;

 private:
  ByteBudget::Claim claim_;
};

ShardTables::ShardTables(int trainers, int threads, MemoryLimit limit, Journal& journal,
                         absl::Duration timeout)
    : limit_(limit),
      timeout_(timeout),
      journal_(journal),
      pool_(threads - 1),
      steps_(trainers),
      gate_(kWholeGate) {}

absl::StatusOr<int> ShardTables::Open(const proto::TableSpec& spec) {
  RETURN_IF_ERROR(ValidateSpec(spec));
  MutexLock lock(mutex_);
  const auto found = std::ranges::find(tables_, spec.name(),
                                       [](const auto& table) { return table->spec().name(); });
  const int handle = found - tables_.begin();
  if (found != tables_.end()) {
    // A checkpoint brings its own initializer, which a trainer that rejoins does not know.
    RETURN_IF_ERROR(CheckSame(specs_[handle], spec));
    return handle;
  }
  if (handle == kMaxTables) {
    return BadInput("cannot open ", spec.name(), ": a job has at most ", kMaxTables,
                    " tables and tensors");
  }
  proto::Note note = NewNote(absl::StrFormat("table %04d", handle));
  note.mutable_table()->set_handle(handle);
  *note.mutable_table()->mutable_spec() = spec;
  RETURN_IF_ERROR(journal_.Write(note));
  tables_.push_back(std::make_shared<SparseTable>(spec, /*updates=*/0, limit_.evict));
  specs_.push_back(spec);
  return handle;
}

TableList ShardTables::list() {
  MutexLock lock(mutex_);
  return tables_;
}

absl::Status ShardTables::Apply(const IncomingPush& push) {
  if (ChangesNothing(push)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Journal::Receipt receipt, RecordAndApply(push));
  return Journal::Sync(receipt);
}

absl::StatusOr<Journal::Receipt> ShardTables::RecordAndApply(const IncomingPush& push) {
  const TableList tables = list();
  const int64_t growth = MostGrowth(push);
  const int64_t claimed = claimed_ += growth;
  const absl::Cleanup unclaim = [&] { claimed_ -= growth; };
  const bool tight = claimed + BytesOf(tables) > limit_.bytes;
  bool frozen = false;
  {
    MutexLock lock(snapshot_mutex_);
    frozen = frozen_;
  }
  const Turn turn(*this, /*alone=*/tight || frozen || journal_.outbox().is_open());
  RETURN_IF_ERROR(turn.status);
  if (frozen) RETURN_IF_ERROR(AwaitSnapshot(tables, growth));
  if (tight) {
    RETURN_IF_ERROR(limit_.MakeRoom(tables, push, [&](const SparseTable& table, int32_t age) {
      journal_.outbox().Add(DescribeEviction(tables, table, age));
    }));
  }
  ASSIGN_OR_RETURN(Journal::Receipt receipt, journal_.Record(push));
  push.Apply(pool_);
  pushed_bytes_ += push.bytes();
  MutexLock lock(mutex_);
  push.CountIn(steps_);
  return receipt;
}

absl::Status ShardTables::AwaitSnapshot(const TableList& tables, int64_t bytes) {
  const Deadline deadline = After(timeout_);
  const int64_t room = std::max<int64_t>(kLeastCopyBytes, kCopyShare * BytesOf(tables));
  const TableList all = WithAdmissionCounts(tables);
  const auto fits = [&] {
    int64_t copied = 0;
    for (const auto& table : all) copied += table->copied_bytes();
    return copied + bytes <= room;
  };
  MutexLock lock(snapshot_mutex_);
  while (frozen_ && !fits()) {
    if (!snapshot_mutex_.WaitUntil(deadline)) return FileIsLate(timeout_);
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardTables::Saving> ShardTables::StartSaving(const std::filesystem::path& path,
                                                             bool incremental) {
  const Turn turn(*this, /*alone=*/true);
  RETURN_IF_ERROR(turn.status);
  const TableList tables = list();
  Saving saving{.tables = static_cast<int>(tables.size())};
  ASSIGN_OR_RETURN(saving.segment, journal_.BeginSegment());
  pushed_bytes_ = 0;
  {
    MutexLock lock(mutex_);
    saving.steps = steps_;
  }
  const auto set_frozen = [this](bool frozen) {
    MutexLock lock(snapshot_mutex_);
    frozen_ = frozen;
    snapshot_mutex_.NotifyAll();
  };
  auto snapshot = std::make_shared<Snapshot>(tables, incremental);
  set_frozen(true);
  saving.outcome = std::async(std::launch::async, [=] {
    return snapshot->Write(path, [&](bool done) { set_frozen(!done); });
  });
  return saving;
}

absl::Status ShardTables::AwaitFile(const Saving& saving) const {
  const bool late = saving.outcome.valid() &&
                    saving.outcome.wait_until(After(timeout_)) != std::future_status::ready;
  return late ? FileIsLate(timeout_) : absl::OkStatus();
}

absl::StatusOr<int64_t> ShardTables::Replace(const TableList& tables,
                                             std::span<const int64_t> steps) {
  const Turn turn(*this, /*alone=*/true);
  RETURN_IF_ERROR(turn.status);
  ASSIGN_OR_RETURN(const int64_t segment, journal_.BeginSegment());
  MutexLock lock(mutex_);
  std::ranges::copy(tables, tables_.begin());
  steps_.assign(steps.begin(), steps.end());
  pushed_bytes_ = 0;
  journal_.outbox().AddWhole();
  return segment;
}

absl::StatusOr<ShardTables::Paused> ShardTables::Pause() {
  const auto turn = std::make_shared<Turn>(*this, /*alone=*/true);
  RETURN_IF_ERROR(turn->status);
  MutexLock lock(mutex_);
  Share share = journal_.outbox().BeginWhole();
  share.tables = tables_;
  share.steps = steps_;
  return Paused{std::move(share), turn};
}

}  // namespace shardline
