// How ShardCheckpoints gives the journal a checkpoint of its own, which bounds the push log of a
// job that seldom saves.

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
constexpr std::string_view kDraft = ".draft";

template <typename Future>
bool IsRunning(const Future& future) {
  return future.valid() && future.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

}  // namespace

void ShardCheckpoints::CompactIfDue() {
  if (tables_.pushed_bytes() < kLeastLogBytes) return;
  const fs::path journal = journal_.folder();
  if (journal.empty() || !journal_.logs_pushes() ||
      tables_.pushed_bytes() < 2 * BytesOf(tables_.list()))
    return;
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
  ShardTables::Saving saving;
  {
    MutexLock lock(mutex_);
    // The trainers' checkpoint will do as well.
    if (ledger_.held() || IsRunning(writing_.outcome)) return absl::OkStatus();
    ASSIGN_OR_RETURN(saving, BeginOwnBase(journal));
  }
  RETURN_IF_ERROR(tables_.AwaitFile(saving));
  MutexLock lock(mutex_);
  return base_.segment() > saving.segment ? absl::OkStatus() : EndOwnBase(journal, saving, Nonce());
}

absl::StatusOr<ShardTables::Saving> ShardCheckpoints::BeginOwnBase(const fs::path& journal) {
  RETURN_IF_ERROR(tables_.AwaitFile(writing_));
  RETURN_IF_ERROR(tables_.AwaitFile(compacting_));
  RETURN_IF_ERROR(CreateFolder(journal / kDraft));
  ASSIGN_OR_RETURN(compacting_, tables_.StartSaving(journal / kDraft / "shard.safetensors",
                                                    /*incremental=*/false));
  base_is_parent_ = false;
  unconfirmed_.reset();
  return compacting_;
}

absl::Status ShardCheckpoints::EndOwnBase(const fs::path& journal,
                                          const ShardTables::Saving& saving, uint64_t token) {
  ASSIGN_OR_RETURN(const proto::SaveResponse written, saving.outcome.get());
  Cut cut;
  cut.mutable_load()->set_token(token);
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

  ASSIGN_OR_RETURN(const fs::path published, PublishCheckpoint(journal / kDraft, manifest));
  cut.mutable_load()->set_folder(published.string());
  return SetBase(cut);
}

}  // namespace shardline
