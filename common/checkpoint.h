// The checkpoint format that docs/checkpoints.md specifies: a folder with a manifest and one
// safetensors file from each pserver.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/safetensors.h"
#include "proto/checkpoint.pb.h"

namespace shardline {

inline constexpr int kCheckpointVersion = 1;

// The names of a table's tensors in a pserver's file.
inline std::string IdsTensor(const std::string& table) { return table + "/ids"; }
inline std::string WeightsTensor(const std::string& table) { return table + "/weights"; }
inline std::string StateTensor(const std::string& table) { return table + "/state"; }

// One table's rows in one file.
struct SavedRows {
  std::span<const uint64_t> ids;
  std::span<const float> weights;
  std::span<const float> state;
  // Keeps the spans alive.
  Safetensors file;
};

// A checkpoint to read.
class Checkpoint {
 public:
  // Whether `path` is a checkpoint, or a folder of them with a `latest`.
  static bool ExistsAt(const std::filesystem::path& path);
  // Reads the manifest of that checkpoint.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

  // Absolute, and the same after a newer checkpoint has become `latest`.
  const std::filesystem::path& folder() const { return folder_; }
  const proto::Manifest& manifest() const { return manifest_; }
  // Trainer 0's step, after which the checkpoint is named.
  int64_t step() const { return manifest_.trainer_steps(0); }

  // Those of the pservers, and then the dense file if there is one.
  int files() const { return manifest_.files_size() + (manifest_.has_dense_file() ? 1 : 0); }
  // Verifies the checksum of a file and returns its rows for each table of the manifest.
  absl::StatusOr<std::vector<SavedRows>> ReadFile(int index) const;

  // A digest of all weights that does not depend on how many pservers saved them.
  absl::StatusOr<std::string> WeightsSha256() const;

 private:
  std::filesystem::path folder_;
  proto::Manifest manifest_;
};

// Points the link `name`, beside `checkpoint`, at it.
absl::Status LinkCheckpoint(const std::filesystem::path& checkpoint, std::string_view name);

// Adds the manifest to `draft`, a folder whose other files are synced, renames it to a name beside
// it that is not taken, and points `latest` at it. Returns the new path.
absl::StatusOr<std::filesystem::path> PublishCheckpoint(const std::filesystem::path& draft,
                                                        const proto::Manifest& manifest);

}  // namespace shardline
