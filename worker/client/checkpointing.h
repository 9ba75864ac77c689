// The trainer's part in saving and restoring, which is to keep the shards in step.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "worker/client/session.h"

namespace shardline::internal {

// Fails if a new checkpoint must not become its folder's `latest`.
using LatestCheck = std::function<absl::Status(const std::filesystem::path& checkpoint)>;

// A checkpoint from the moment whose rows it has until it is complete.
class Draft {
 public:
  struct Plan {
    std::filesystem::path folder;
    std::map<std::string, std::string> settings;
    int increments = 0;
    LatestCheck check_latest;
    std::string job;
  };

  // Has every shard take a snapshot. Other trainers may go on pushing. `dense` is as in
  // SaveOptions, and is done with on return.
  Draft(Session& session, Session* dense, Plan plan);

  // Waits for the files, and returns the checkpoint's path or any error so far. Call it once, on
  // any thread.
  absl::StatusOr<std::filesystem::path> Finish();

 private:
  absl::Status Begin(Session* dense);
  absl::StatusOr<std::filesystem::path> Publish();

  Session& session_;
  const Plan plan_;
  proto::SaveRequest request_;
  std::optional<Checkpoint> parent_;
  std::optional<proto::Manifest> dense_;
  bool requested_ = false;
  absl::Status begun_;
};

// Replaces the tables of all shards, or of none. Nobody may pull or push meanwhile.
absl::Status RestoreShards(Session& session, const Checkpoint& checkpoint, proto::LoadRequest load);

}  // namespace shardline::internal
