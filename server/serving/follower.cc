#include "server/serving/follower.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "checkpoint/checkpoint_folder.h"
#include "common/catching.h"
#include "common/log.h"
#include "server/serving/vanishing_files.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kFirstPause = absl::Seconds(1);
constexpr absl::Duration kLongestPause = absl::Minutes(1);

// A name may be any bytes, and a message's string only UTF-8.
std::string NameOf(const Checkpoint& checkpoint) {
  return absl::CHexEscape(checkpoint.folder().filename().string());
}

// Adds to `rows` those that it has read.
absl::StatusOr<ServedCheckpoint> Read(const Checkpoint& checkpoint, ShardPlace place,
                                      const ServedCheckpoint* before, int64_t& rows) {
  const proto::Manifest& manifest = checkpoint.manifest();
  std::map<std::string, std::shared_ptr<ServedTable>> tables;
  for (const proto::SavedTable& table : manifest.tables()) {
    if (!IsDense(table.spec()) && !table.spec().trainer_state())
      tables[table.spec().name()] = std::make_shared<ServedTable>(table, place);
  }
  if (tables.empty())
    return BadInput(checkpoint.folder().string(), " has no sparse table to serve");
  for (int index = 0; index < manifest.files_size(); ++index) {
    const ShardPlace origin{index, manifest.files_size()};
    if (!place.Overlaps(origin)) continue;
    ASSIGN_OR_RETURN(
        const SavedShard file,
        SavedShard::Read(checkpoint, index, before == nullptr ? "" : before->version.id()));
    for (const auto& [name, table] : tables) {
      const bool known = before != nullptr && before->tables.contains(name);
      ASSIGN_OR_RETURN(
          const int64_t read,
          WithContext(table->Read(file, origin, known ? before->tables.at(name).get() : nullptr),
                      checkpoint.folder().string()));
      rows += read;
    }
  }
  ServedCheckpoint served{.tables = {tables.begin(), tables.end()}};
  served.version.set_name(NameOf(checkpoint));
  served.version.set_step(checkpoint.step());
  served.version.set_id(manifest.id());
  return served;
}

}  // namespace

void Follower::Poll() {
  const fs::path folder = Checkpoint::Locate(path_);
  std::error_code absent;
  const Identity newest = {folder, fs::last_write_time(folder / kManifestFile, absent)};
  // Training has not saved yet.
  if (absent && folder == path_ / kLatest && tried_ == Identity()) return;
  const bool is_new = std::exchange(tried_, newest) != newest;
  if (!is_new && Now() < retry_at_) return;

  const absl::Status taken = Catching([&] { return Take(folder); });
  pause_ = is_new ? kFirstPause : std::min(2 * pause_, kLongestPause);
  retry_at_ = taken.ok() ? Deadline::max() : After(pause_);
  {
    MutexLock lock(mutex_);
    status_.set_problem(taken.message());
    if (is_new && !taken.ok()) status_.set_skipped(status_.skipped() + 1);
  }
  if (!taken.ok() && is_new) LogWarning("skipped a checkpoint: ", taken.message());
  if (!taken.ok() && is_new && current() == nullptr) FallBack();
  // If memory is short for that, the changes stay where they are.
  Catching([&] {
    Compact();
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status Follower::Take(const fs::path& folder) {
  const Deadline started = Now();
  int64_t rows = 0;
  ServedCheckpoint next;
  RETURN_IF_ERROR(ReadFilesThatMayVanish([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(folder));
    ASSIGN_OR_RETURN(next, Read(checkpoint, place_, current().get(), rows));
    return absl::OkStatus();
  }));
  {
    MutexLock lock(mutex_);
    status_.set_rows_read(status_.rows_read() + rows);
  }
  Publish(std::move(next));
  LogInfo(absl::StrFormat("serving %s, of which it read %d rows in %.2f s",
                          current()->version.name(), rows, absl::ToDoubleSeconds(Since(started))));
  return absl::OkStatus();
}

void Follower::FallBack() {
  for (const fs::path& older : ListCheckpoints(path_)) {
    if (older != tried_.first && Catching([&] { return Take(older); }).ok()) return;
  }
}

void Follower::Compact() {
  if (current() == nullptr) return;
  std::vector<std::string> names;
  for (const auto& [name, table] : current()->tables) names.push_back(name);
  for (const std::string& name : names) {
    for (ServedTable table = *current()->tables.at(name); table.Compact();) {
      ServedCheckpoint next = *current();
      next.tables[name] = std::make_shared<ServedTable>(table);
      Publish(std::move(next));
    }
  }
}

void Follower::Publish(ServedCheckpoint next) {
  std::shared_ptr<const ServedCheckpoint> other =
      std::make_shared<ServedCheckpoint>(std::move(next));
  {
    MutexLock lock(mutex_);
    current_.swap(other);
  }
  // The last lookup to read the old one would otherwise be the one to free it.
  const Deadline deadline = After(absl::Seconds(1));
  while (other.use_count() > 1 && Now() < deadline) absl::SleepFor(absl::Microseconds(200));
}

std::shared_ptr<const ServedCheckpoint> Follower::current() const {
  MutexLock lock(mutex_);
  return current_;
}

proto::ShardStatus::Serving Follower::status() const {
  MutexLock lock(mutex_);
  proto::ShardStatus::Serving status = status_;
  if (current_ != nullptr) {
    status.set_checkpoint(current_->version.name());
    status.set_step(current_->version.step());
  }
  return status;
}

}  // namespace shardline
