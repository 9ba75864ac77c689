// How ShardCheckpoints bounds the push log of a job that seldom saves.

#include <chrono>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "common/log.h"
#include "rpc/shard.h"
#include "server/durability/shard_checkpoints.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

// A smaller log is replayed in a moment.
constexpr int64_t kLeastLogBytes = 64 << 20;

template <typename Future>
bool IsRunning(const Future& future) {
  return future.valid() && future.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

}  // namespace

void ShardCheckpoints::CompactIfDue() {
  if (tables_.pushed_bytes() < kLeastLogBytes) return;
  const fs::path journal = journal_.log_folder();
  if (journal.empty() || tables_.pushed_bytes() < 2 * BytesOf(tables_.list())) return;
  MutexLock lock(compaction_mutex_);
  if (!may_compact_ || IsRunning(compaction_)) return;
  compaction_ = std::async(std::launch::async, [this, journal] {
    const absl::Status status = Compact(journal);
    if (!status.ok()) LogWarning("could not shorten the push log: ", status.message());
  });
}

void ShardCheckpoints::StopCompacting() {
  MutexLock lock(compaction_mutex_);
  may_compact_ = false;
  if (compaction_.valid()) compaction_.wait();
}

absl::Status ShardCheckpoints::Compact(const fs::path& journal) {
  const fs::path draft = journal / ".draft";
  RETURN_IF_ERROR(CreateFolder(draft));
  ShardTables::Saving saving;
  {
    MutexLock lock(mutex_);
    // The trainers' checkpoint will do as well.
    if (ledger_.held() || IsRunning(writing_.outcome)) return absl::OkStatus();
    ASSIGN_OR_RETURN(saving,
                     tables_.StartSaving(draft / "shard.safetensors", /*incremental=*/false));
    compacting_ = saving;
    base_is_parent_ = false;
    unconfirmed_.reset();
  }
  RETURN_IF_ERROR(tables_.AwaitFile(saving));
  ASSIGN_OR_RETURN(const proto::SaveResponse written, saving.outcome.get());

  Cut cut;
  cut.mutable_load()->set_token(Nonce());
  cut.set_checkpoint_id(CheckpointId(cut.load().token()));
  cut.set_segment(saving.segment);
  cut.set_tables(saving.tables);
  cut.mutable_trainer_steps()->Assign(saving.steps.begin(), saving.steps.end());
  proto::Manifest manifest;
  manifest.set_format_version(kCheckpointVersion);
  manifest.set_id(cut.checkpoint_id());
  *manifest.mutable_tables() = written.tables();
  *manifest.add_files() = written.file();
  *manifest.mutable_trainer_steps() = cut.trainer_steps();

  MutexLock lock(mutex_);
  if (base_.segment() > cut.segment()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const fs::path published, PublishCheckpoint(draft, manifest));
  cut.mutable_load()->set_folder(published.string());
  return SetBase(cut);
}

}  // namespace shardline
