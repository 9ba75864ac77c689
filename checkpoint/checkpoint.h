// The checkpoint format that docs/checkpoints.md specifies: a folder with a manifest and one
// safetensors file from each pserver. checkpoint/saved_rows.h reads those files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint_folder.h"
#include "proto/checkpoint.pb.h"

namespace shardline {

inline constexpr int kCheckpointVersion = 3;

// The manifest of a checkpoint, and of those that it builds on.
class Checkpoint {
 public:
  struct Layer {
    std::filesystem::path folder;
    proto::Manifest manifest;
  };

  // The checkpoint that `path` stands for, if any does.
  static std::filesystem::path Locate(const std::filesystem::path& path);
  // Whether `path` is a checkpoint, or a folder of them with a `latest`.
  static bool ExistsAt(const std::filesystem::path& path);
  // Reads and verifies the manifests of that checkpoint.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

  // Absolute, and the same after a newer checkpoint has become `latest`.
  const std::filesystem::path& folder() const { return layers_[0].folder; }
  const proto::Manifest& manifest() const { return layers_[0].manifest; }
  // Trainer 0's step, after which the checkpoint is named.
  int64_t step() const { return manifest().trainer_steps(0); }
  // Empty if there is no such setting.
  std::string setting(const std::string& name) const;

  // This one, its parent if it is incremental, and so on.
  const std::vector<Layer>& layers() const { return layers_; }

 private:
  std::vector<Layer> layers_;
};

// Adds the manifest to `draft`, a folder whose other files are synced, and renames it to a name
// beside it that is not taken. Returns the new path.
absl::StatusOr<std::filesystem::path> PublishCheckpoint(const std::filesystem::path& draft,
                                                        const proto::Manifest& manifest);

}  // namespace shardline
