// The trainer's part in saving and restoring, which is to keep the shards in step.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "worker/client/client.h"
#include "worker/client/session.h"

namespace shardline::internal {

// A checkpoint from the moment whose rows it has until it is complete.
class Draft {
 public:
  // Has every shard take a snapshot. Other trainers may go on pushing.
  Draft(Session& session, std::filesystem::path folder, SaveOptions options);

  // Waits for the files, and returns the checkpoint's path or any error so far. Call it once, on
  // any thread.
  absl::StatusOr<std::filesystem::path> Finish();

 private:
  absl::Status Begin();
  absl::StatusOr<std::filesystem::path> Publish();

  Session& session_;
  const std::filesystem::path folder_;
  const SaveOptions options_;
  proto::SaveRequest request_;
  std::optional<Checkpoint> parent_;
  proto::Manifest own_files_;
  bool requested_ = false;
  absl::Status begun_;
};

// Replaces the tables of all shards, or of none. Nobody may pull or push meanwhile.
absl::Status RestoreShards(Session& session, const std::filesystem::path& path,
                           proto::LoadRequest load, proto::RestoreReport& report);

LoadReport ReportOn(const proto::LoadResponse& tables);

}  // namespace shardline::internal
