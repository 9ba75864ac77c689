// The trainer's part in saving and restoring, which is to keep the shards in step.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "common/checkpoint.h"
#include "worker/client/session.h"

namespace shardline::internal {

// Adds a checkpoint to `folder` and returns its path. Other trainers may go on pushing. `dense`
// is as in Client::Save.
absl::StatusOr<std::filesystem::path> SaveShards(
    Session& session, Session* dense, const std::filesystem::path& folder,
    const std::map<std::string, std::string>& settings);

// Replaces the tables of all shards, or of none. Nobody may pull or push meanwhile.
absl::Status RestoreShards(Session& session, const Checkpoint& checkpoint, proto::LoadRequest load);

}  // namespace shardline::internal
