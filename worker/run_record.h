#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

// What a checkpoint keeps about its run beside the tables and the steps. It is stored among the
// checkpoint's settings, under names that begin with "run.".
struct RunRecord {
  using Settings = std::map<std::string, std::string>;

  static RunRecord New(const std::vector<int64_t>& batch_sizes);
  // Fails unless the run can go on exactly from the checkpoint at `path`.
  static absl::StatusOr<RunRecord> Resume(const std::filesystem::path& path,
                                          const std::vector<int64_t>& batch_sizes,
                                          const Settings& settings);

  Settings AddedTo(Settings settings) const;

  // Deletes this run's checkpoints in `folder` but for the newest `keep`, and any that a link there
  // points to. Those of other runs are never touched.
  absl::Status DeleteOldCheckpoints(const std::filesystem::path& folder, int keep) const;

  // Drawn when a run starts, and kept when it is resumed.
  std::string id;
  // By rank, between commas.
  std::string batch_sizes;
  int64_t skipped_steps = 0;
  // The highest validation score so far.
  std::optional<double> best;
};

}  // namespace shardline
