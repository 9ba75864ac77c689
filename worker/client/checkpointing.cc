#include "worker/client/checkpointing.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace shardline::internal {
namespace {

namespace fs = std::filesystem;

// A push may have reached some shards and not yet others. Taking each trainer's highest step
// makes the checkpoint include that push everywhere.
absl::Status HoldPushes(Session& session, proto::SaveRequest& save) {
  auto request = session.NewRequest<proto::HoldRequest>();
  request.set_token(save.token());
  auto& steps = *save.mutable_trainer_steps();
  steps.Resize(session.trainers(), 0);
  Mutex mutex;
  return session.ForEachShard([&](Shard& shard, int) -> absl::Status {
    ASSIGN_OR_RETURN(const proto::HoldResponse held, shard.Hold(request));
    MutexLock lock(mutex);
    std::ranges::transform(steps, held.trainer_steps(), steps.begin(), std::ranges::max);
    return absl::OkStatus();
  });
}

absl::StatusOr<proto::Manifest> JoinParts(const std::vector<proto::SaveResponse>& parts) {
  proto::Manifest manifest;
  manifest.set_format_version(kCheckpointVersion);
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

// Has every shard write its file into `draft`.
absl::StatusOr<proto::Manifest> WriteFiles(Session& session, const fs::path& draft,
                                           bool dense_file) {
  auto request = session.NewRequest<proto::SaveRequest>();
  request.set_token(Nonce());
  request.set_folder(draft.string());
  request.set_dense_file(dense_file);
  RETURN_IF_ERROR(HoldPushes(session, request));
  std::vector<proto::SaveResponse> parts(session.shards());
  RETURN_IF_ERROR(session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
    ASSIGN_OR_RETURN(parts[index], shard.Save(request));
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(proto::Manifest manifest, JoinParts(parts));
  *manifest.mutable_trainer_steps() = request.trainer_steps();
  return manifest;
}

absl::Status AddDenseFile(Session& dense, const fs::path& draft, proto::Manifest& manifest) {
  ASSIGN_OR_RETURN(const proto::Manifest own, WriteFiles(dense, draft, /*dense_file=*/true));
  const auto sparse = [](const proto::SavedTable& table) {
    return table.spec().tensor_shape().empty();
  };
  if (own.files_size() != 1 || std::ranges::any_of(own.tables(), sparse) ||
      !std::ranges::all_of(manifest.tables(), sparse)) {
    return BadInput("dense tensors can be saved apart only if one shard has them all and no table");
  }
  *manifest.mutable_dense_file() = own.files(0);
  manifest.mutable_tables()->MergeFrom(own.tables());
  std::ranges::sort(*manifest.mutable_tables(), {},
                    [](const proto::SavedTable& table) { return table.spec().name(); });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<fs::path> SaveShards(Session& session, Session* dense, const fs::path& folder,
                                    const std::map<std::string, std::string>& settings) {
  RETURN_IF_ERROR(CreateFolder(folder));
  const fs::path draft = fs::absolute(folder) / absl::StrCat(".draft-", absl::Hex(Nonce()));
  RETURN_IF_ERROR(CreateFolder(draft));
  absl::Cleanup remove_draft = [&] {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
  };
  ASSIGN_OR_RETURN(proto::Manifest manifest, WriteFiles(session, draft, /*dense_file=*/false));
  if (dense != nullptr) RETURN_IF_ERROR(AddDenseFile(*dense, draft, manifest));
  manifest.mutable_settings()->insert(settings.begin(), settings.end());
  ASSIGN_OR_RETURN(const fs::path published, PublishCheckpoint(draft, manifest));
  return folder / published.filename();
}

absl::Status RestoreShards(Session& session, const Checkpoint& checkpoint,
                           proto::LoadRequest load) {
  load.set_folder(checkpoint.folder().string());

  std::atomic<int64_t> loaded = 0;
  absl::Status status = session.ForEachShard([&](Shard& shard, int) -> absl::Status {
    ASSIGN_OR_RETURN(const proto::LoadResponse response, shard.Load(load));
    loaded += response.rows();
    return absl::OkStatus();
  });

  int64_t listed = 0;
  for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
    if (IsLoaded(table.spec(), load)) listed += table.rows();
  }
  if (status.ok() && loaded != listed) {
    status = BadInput(load.folder(), ": nothing was loaded, as its files hold ", loaded.load(),
                      " rows where its manifest lists ", listed);
  }

  auto commit = session.NewRequest<proto::CommitRequest>();
  commit.set_discard(!status.ok());
  status.Update(session.ForEachShard([&](Shard& shard, int) { return shard.Commit(commit); }));
  return status;
}

}  // namespace shardline::internal
