#include "worker/client/checkpointing.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/file.h"
#include "common/random.h"
#include "common/status.h"

namespace shardline::internal {
namespace {

namespace fs = std::filesystem;

// The same for every start of a job that has a name or addresses of its own.
std::string DraftPrefix(const Session& session, const SaveOptions& options) {
  const Cluster& cluster = session.cluster();
  const std::string job = absl::StrCat(
      cluster.job.empty() ? absl::StrJoin(cluster.pservers, ",") : cluster.job, options.job);
  return absl::StrCat(".draft-", absl::Hex(job.empty() ? Nonce() : Fingerprint(job)), "-");
}

// A push may have reached some shards and not yet others. Taking each trainer's highest step
// makes the checkpoint include that push everywhere.
absl::StatusOr<std::vector<proto::HoldResponse>> HoldPushes(Session& session,
                                                            proto::SaveRequest& save) {
  auto request = session.NewRequest<proto::HoldRequest>();
  request.set_token(save.token());
  std::vector<proto::HoldResponse> holds(session.shards());
  RETURN_IF_ERROR(session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
    ASSIGN_OR_RETURN(holds[index], shard.checkpoints().Hold(request));
    return absl::OkStatus();
  }));
  auto& steps = *save.mutable_trainer_steps();
  steps.Resize(session.trainers(), 0);
  for (const proto::HoldResponse& held : holds) {
    std::ranges::transform(steps, held.trainer_steps(), steps.begin(), std::ranges::max);
  }
  return holds;
}

// The checkpoint that an incremental one could build on.
std::optional<Checkpoint> FindParent(const std::vector<proto::HoldResponse>& holds,
                                     const fs::path& folder, int increments) {
  const proto::HoldResponse& first = holds[0];
  const auto agrees = [&](const auto& held) { return held.parent_token() == first.parent_token(); };
  if (increments < 1 || fs::path(first.parent()).parent_path() != folder ||
      !std::ranges::all_of(holds, agrees)) {
    return std::nullopt;
  }
  absl::StatusOr<Checkpoint> parent = Checkpoint::Open(first.parent());
  if (!parent.ok() || parent->manifest().id() != CheckpointId(first.parent_token()) ||
      std::ssize(parent->layers()) > increments) {
    return std::nullopt;
  }
  return *std::move(parent);
}

absl::StatusOr<proto::Manifest> JoinParts(const std::vector<proto::SaveResponse>& parts) {
  proto::Manifest manifest;
  *manifest.mutable_tables() = parts[0].tables();
  for (proto::SavedTable& table : *manifest.mutable_tables()) table.set_rows(0);
  const auto name = [](const proto::SavedTable& table) { return table.spec().name(); };
  for (const proto::SaveResponse& part : parts) {
    if (!std::ranges::equal(part.tables(), manifest.tables(), {}, name, name)) {
      return Failure("a table was opened while the checkpoint was being saved");
    }
    *manifest.add_files() = part.file();
    for (int t = 0; t < part.tables_size(); ++t) {
      manifest.mutable_tables(t)->set_rows(manifest.tables(t).rows() + part.tables(t).rows());
    }
  }
  return manifest;
}

// One shard after another, as the session's threads are for pulls and pushes. It waits for all even
// after an error, so that none writes into a folder that is being deleted.
absl::StatusOr<proto::Manifest> AwaitFiles(Session& session, const proto::SaveRequest& save) {
  auto request = session.NewRequest<proto::AwaitSaveRequest>();
  request.set_token(save.token());
  absl::Status status;
  std::vector<proto::SaveResponse> parts;
  for (int index = 0; index < session.shards(); ++index) {
    const absl::StatusOr<proto::SaveResponse> part =
        session.shard(index).checkpoints().AwaitSave(request);
    status.Update(part.status());
    if (part.ok()) parts.push_back(*part);
  }
  RETURN_IF_ERROR(status);
  return JoinParts(parts);
}

}  // namespace

Draft::Draft(Session& session, fs::path folder, SaveOptions options)
    : session_(session),
      folder_(std::move(folder)),
      options_(std::move(options)),
      request_(session.NewRequest<proto::SaveRequest>()) {
  request_.set_token(Nonce());
  request_.set_folder(RealPath(folder_) /
                      absl::StrCat(DraftPrefix(session, options_), absl::Hex(Nonce())));
  begun_ = Begin();
}

absl::Status Draft::Begin() {
  const fs::path draft = request_.folder();
  RETURN_IF_ERROR(CreateFolder(folder_));
  if (const absl::Status made = CreateFolder(draft); !made.ok()) return Failure(made.message());
  ASSIGN_OR_RETURN(const std::vector<proto::HoldResponse> holds, HoldPushes(session_, request_));
  parent_ = FindParent(holds, draft.parent_path(), options_.increments);
  request_.set_incremental(parent_.has_value());
  requested_ = true;
  RETURN_IF_ERROR(
      session_.ForEachShard([&](Shard& shard, int) { return shard.checkpoints().Save(request_); }));
  return options_.add_files ? options_.add_files(draft, own_files_) : absl::OkStatus();
}

absl::StatusOr<fs::path> Draft::Publish() {
  absl::StatusOr<proto::Manifest> files = requested_ ? AwaitFiles(session_, request_) : begun_;
  RETURN_IF_ERROR(begun_);
  ASSIGN_OR_RETURN(proto::Manifest manifest, std::move(files));
  manifest.set_format_version(kCheckpointVersion);
  manifest.set_id(CheckpointId(request_.token()));
  *manifest.mutable_trainer_steps() = request_.trainer_steps();
  manifest.mutable_settings()->insert(options_.settings.begin(), options_.settings.end());
  const auto whole = [](const proto::SavedFile& file) { return file.changes_only().empty(); };
  if (parent_ && !std::ranges::all_of(manifest.files(), whole)) {
    manifest.set_parent(parent_->folder().filename().string());
    manifest.set_parent_id(parent_->manifest().id());
  }
  manifest.MergeFrom(own_files_);
  std::ranges::sort(*manifest.mutable_tables(), {},
                    [](const proto::SavedTable& table) { return table.spec().name(); });
  return PublishCheckpoint(request_.folder(), manifest);
}

absl::StatusOr<fs::path> Draft::Finish() {
  const absl::StatusOr<fs::path> published = Publish();
  std::error_code ignored;
  fs::remove_all(request_.folder(), ignored);
  RETURN_IF_ERROR(published.status());
  // Those of a process that was killed while it saved.
  RemoveStartingWith(folder_, DraftPrefix(session_, options_));
  if (options_.check_latest)
    RETURN_IF_ERROR(options_.check_latest(folder_ / published->filename()));
  RETURN_IF_ERROR(PointTo(*published, kLatest));
  auto request = session_.NewRequest<proto::ConfirmSaveRequest>();
  request.set_token(request_.token());
  request.set_folder(published->string());
  for (int index = 0; index < session_.shards(); ++index) {
    RETURN_IF_ERROR(session_.shard(index).checkpoints().ConfirmSave(request));
  }
  return folder_ / published->filename();
}

absl::Status RestoreShards(Session& session, const fs::path& path, proto::LoadRequest load,
                           proto::RestoreReport& report) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  load.set_folder(checkpoint.folder().string());
  load.set_token(Nonce());
  for (int rank = 0; rank < session.trainers(); ++rank)
    report.add_trainer_steps(ResumedStep(checkpoint.manifest(), rank, session.trainers()));

  std::atomic<int64_t> loaded = 0;
  absl::Status status = session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
    ASSIGN_OR_RETURN(const proto::LoadResponse response, shard.checkpoints().Load(load));
    loaded += response.rows();
    if (index == 0) *report.mutable_tables() = response;
    return absl::OkStatus();
  });

  const int64_t listed = report.tables().listed_rows();
  if (status.ok() && loaded != listed) {
    status = BadInput(load.folder(), ": nothing was loaded, as its files hold ", loaded.load(),
                      " rows where its manifest lists ", listed);
  }

  auto commit = session.NewRequest<proto::CommitRequest>();
  *commit.mutable_load() = load;
  commit.set_discard(!status.ok());
  const absl::Status committed =
      session.ForEachShard([&](Shard& shard, int) { return shard.checkpoints().Commit(commit); });
  if (!status.ok() || committed.ok()) return status;
  return StateLost("some tables have been loaded, but ", committed.message());
}

LoadReport ReportOn(const proto::LoadResponse& tables) {
  const auto list = [](const auto& names) {
    return std::vector<std::string>(names.begin(), names.end());
  };
  return {list(tables.loaded()), list(tables.missing()), list(tables.unexpected())};
}

}  // namespace shardline::internal
