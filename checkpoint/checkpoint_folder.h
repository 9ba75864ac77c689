#pragma once

// A folder of checkpoints: their names, and the pointers `latest` and `best`. A pointer is a
// symbolic link, or a file with the checkpoint's name where the file system has no links. In a
// folder that was copied with `cp -rL`, it is a copy of the checkpoint.

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

inline constexpr std::string_view kLatest = "latest";
inline constexpr std::string_view kBest = "best";
inline constexpr std::string_view kManifestFile = "manifest.json";

// The checkpoint that `path` points to, or else `path`.
std::filesystem::path FollowPointer(const std::filesystem::path& path);

// Makes the pointer `name`, beside `checkpoint`, point to it.
absl::Status PointTo(const std::filesystem::path& checkpoint, std::string_view name);
absl::Status RemovePointer(const std::filesystem::path& pointer);

// Renames `folder` to the first free one of step-STEP, step-STEP.2 and so on, and returns that.
absl::StatusOr<std::filesystem::path> NameCheckpoint(const std::filesystem::path& folder,
                                                     int64_t step);

// The checkpoints in `folder`, whole or not: its `latest`, and then those of no later step, in
// descending order.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// Deletes what is in `folder` and has a name that begins with `prefix`, as far as it can.
void RemoveStartingWith(const std::filesystem::path& folder, std::string_view prefix);

// Creates `folder`, and fails if checkpoints could not be published in it.
absl::Status PrepareCheckpointFolder(const std::filesystem::path& folder);

}  // namespace shardline
