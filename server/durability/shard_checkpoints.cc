#include "server/durability/shard_checkpoints.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "rpc/shard.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

absl::Status Interrupted() {
  return absl::FailedPreconditionError("a restart has interrupted the checkpoint");
}

absl::Status CheckVisible(const fs::path& folder) {
  if (IsFolder(folder)) return absl::OkStatus();
  return Failure("cannot see ", folder.string(),
                 "; checkpoints need a folder that all processes share under one path");
}

}  // namespace

ShardCheckpoints::ShardCheckpoints(const Cluster& cluster, ShardPlace place, ShardTables& tables,
                                   PushLedger& ledger, Journal& journal)
    : cluster_(cluster), place_(place), tables_(tables), ledger_(ledger), journal_(journal) {}

absl::StatusOr<proto::HoldResponse> ShardCheckpoints::Hold(const proto::HoldRequest& request) {
  MutexLock lock(mutex_);
  // A repeat that was delayed past its Save must not stop the pushes again.
  if (!holds_.insert(request.token()).second && held_ != request.token()) return Interrupted();
  RETURN_IF_ERROR(tables_.AwaitFile(writing_));
  RETURN_IF_ERROR(tables_.AwaitFile(compacting_));
  held_ = request.token();
  const std::vector<int64_t> steps = ledger_.Hold(request.caller().rank());
  proto::HoldResponse response;
  response.mutable_trainer_steps()->Assign(steps.begin(), steps.end());
  if (base_is_parent_) {
    response.set_parent(base_.load().folder());
    response.set_parent_token(base_.load().token());
  }
  return response;
}

absl::Status ShardCheckpoints::Save(const proto::SaveRequest& request) {
  MutexLock lock(mutex_);
  if (saved_ == request.token()) return started_;
  if (held_ != request.token()) return Interrupted();
  saved_ = std::exchange(held_, std::nullopt);
  started_ = StartSaving(request);
  ledger_.Release();
  return started_;
}

absl::Status ShardCheckpoints::StartSaving(const proto::SaveRequest& request) {
  const fs::path folder = request.folder();
  RETURN_IF_ERROR(CheckVisible(folder));
  if (request.incremental() && !base_is_parent_) return BadInput("Hold named no parent");
  RETURN_IF_ERROR(ledger_.DrainTo(request.trainer_steps()));
  const std::string name =
      absl::StrFormat("shard-%d-of-%d.safetensors", place_.index, place_.count);
  base_is_parent_ = false;
  ASSIGN_OR_RETURN(writing_, tables_.StartSaving(folder / name, request.incremental()));

  proto::Note note = NewNote("saving");
  Cut& cut = *note.mutable_saving();
  cut.mutable_load()->set_token(request.token());
  cut.set_checkpoint_id(CheckpointId(request.token()));
  cut.set_segment(writing_.segment);
  cut.set_tables(writing_.tables);
  cut.set_lost_pushes(ledger_.lost());
  *cut.mutable_trainer_steps() = request.trainer_steps();
  unconfirmed_ = cut;
  return journal_.Write(note);
}

absl::StatusOr<proto::SaveResponse> ShardCheckpoints::AwaitSave(
    const proto::AwaitSaveRequest& request) {
  ShardTables::Saving saving;
  absl::Status started;
  {
    MutexLock lock(mutex_);
    if (saved_ != request.token()) return Interrupted();
    saving = writing_;
    started = started_;
  }
  // A Save that failed may have started its writer, and the caller is about to delete the folder.
  RETURN_IF_ERROR(tables_.AwaitFile(saving));
  RETURN_IF_ERROR(started);
  return saving.outcome.get();
}

absl::Status ShardCheckpoints::ConfirmSave(const proto::ConfirmSaveRequest& request) {
  RETURN_IF_ERROR(CheckVisible(request.folder()));
  MutexLock lock(mutex_);
  if (!unconfirmed_ || unconfirmed_->load().token() != request.token()) return absl::OkStatus();
  Cut cut = *std::exchange(unconfirmed_, std::nullopt);
  cut.mutable_load()->set_folder(request.folder());
  RETURN_IF_ERROR(SetBase(cut));
  base_is_parent_ = saved_ == request.token();
  return absl::OkStatus();
}

absl::Status ShardCheckpoints::SetBase(const Cut& cut) {
  proto::Note note = NewNote("base");
  *note.mutable_base() = cut;
  RETURN_IF_ERROR(journal_.Write(note));
  base_ = cut;
  journal_.TrimTo(cut.segment(), cut.load().folder());
  return absl::OkStatus();
}

absl::StatusOr<ShardCheckpoints::Loaded> ShardCheckpoints::Read(const proto::LoadRequest& request) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(request.folder()));
  ASSIGN_OR_RETURN(LoadedTables tables,
                   LoadTables(request, checkpoint, tables_.list(), place_, tables_.limit()));
  Loaded loaded{std::move(tables)};
  *loaded.cut.mutable_load() = request;
  loaded.cut.set_checkpoint_id(checkpoint.manifest().id());
  loaded.cut.set_tables(loaded.tables.size());
  for (int rank = 0; rank < cluster_.trainers; ++rank) {
    loaded.cut.add_trainer_steps(request.weights_only()
                                     ? ledger_.applied(rank)
                                     : ResumedStep(checkpoint.manifest(), rank, cluster_.trainers));
  }
  return loaded;
}

absl::StatusOr<proto::LoadResponse> ShardCheckpoints::Load(const proto::LoadRequest& request) {
  MutexLock lock(mutex_);
  loaded_.reset();
  ASSIGN_OR_RETURN(loaded_, Read(request));
  return loaded_->report;
}

absl::Status ShardCheckpoints::Commit(const proto::CommitRequest& request) {
  MutexLock lock(mutex_);
  std::optional<Loaded> loaded = std::exchange(loaded_, std::nullopt);
  const uint64_t token = request.load().token();
  if (request.discard() || base_.load().token() == token) return absl::OkStatus();
  if (!loaded || loaded->cut.load().token() != token) {
    ASSIGN_OR_RETURN(loaded, Read(request.load()));
  }
  base_is_parent_ = false;
  unconfirmed_.reset();
  ASSIGN_OR_RETURN(const int64_t segment,
                   tables_.Replace(loaded->tables, loaded->cut.trainer_steps()));
  loaded->cut.set_segment(segment);
  ledger_.Reset(loaded->cut.trainer_steps());
  const fs::path journal = journal_.folder();
  if (loaded->report.missing().empty() || journal.empty()) return SetBase(loaded->cut);
  // A restart could not find in that checkpoint the tables that were left as they were.
  const absl::StatusOr<ShardTables::Saving> saving = BeginOwnBase(journal);
  absl::Status saved = saving.ok() ? tables_.AwaitFile(*saving) : saving.status();
  if (saved.ok()) saved = EndOwnBase(journal, *saving, token);
  if (saved.ok() || !journal_.NoteFailure(saved).ok()) return saved;
  return SetBase(loaded->cut);
}

absl::Status ShardCheckpoints::Restore(const std::optional<Cut>& base,
                                       const std::optional<Cut>& saving) {
  MutexLock lock(mutex_);
  if (saving && (!base || saving->segment() > base->segment())) unconfirmed_ = saving;
  if (!base) return absl::OkStatus();
  base_ = *base;
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(base->load().folder()));
  TableList tables = tables_.list();
  if (checkpoint.manifest().id() != base->checkpoint_id() || base->tables() > std::ssize(tables) ||
      base->trainer_steps_size() != cluster_.trainers) {
    return BadInput(base->load().folder(), " is not the checkpoint that the journal builds on");
  }
  tables.resize(base->tables());
  proto::LoadRequest load = base->load();
  // What this pserver saved beside a dense file was sparse.
  const bool own = base->checkpoint_id() == CheckpointId(load.token());
  if (own && checkpoint.manifest().has_dense_file()) load.set_tables(proto::LoadRequest::SPARSE);
  ASSIGN_OR_RETURN(const LoadedTables loaded,
                   LoadTables(load, checkpoint, tables, place_, tables_.limit()));
  return tables_.Replace(loaded.tables, base->trainer_steps()).status();
}

}  // namespace shardline
