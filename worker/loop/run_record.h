#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "worker/loop/batch_shares.h"

namespace shardline {

// What a checkpoint keeps about its run beside the tables and the steps. It is stored among the
// checkpoint's settings, under names that begin with "run.".
struct RunRecord {
  using Settings = std::map<std::string, std::string>;

  // Returns `settings` with what else tells one run from another: a fingerprint of its `data`, the
  // checkpoint that it warm-starts from, if any, and `others`.
  static Settings Identify(Settings settings, const std::string& data,
                           const std::string& warm_start, const Settings& others);

  static RunRecord New(const std::vector<int64_t>& batch_sizes);
  // Fails unless the run can go on exactly from the checkpoint at `path`.
  static absl::StatusOr<RunRecord> Resume(const std::filesystem::path& path,
                                          const std::vector<int64_t>& batch_sizes,
                                          const Settings& settings, bool other_data);

  // Of the run, and of the job, that saved `checkpoint`.
  static std::string IdOf(const Checkpoint& checkpoint);
  static std::string JobOf(const Checkpoint& checkpoint);

  Settings AddedTo(Settings settings) const;

  // Fails if the latest checkpoint in `folder` is that of another run, with other settings or data.
  absl::Status CheckMayUse(const std::filesystem::path& folder, const Settings& settings) const;

  // Deletes this run's checkpoints in `folder` but for the newest `keep`, any that a link or a
  // pointer there leads to, and any that those build on. Those of other runs are never touched.
  absl::Status DeleteOldCheckpoints(const std::filesystem::path& folder, int keep) const;

  // Drawn when a run starts, and kept when it is resumed.
  std::string id;
  // SHARDLINE_JOB.
  std::string job;
  BatchShares batch;
  int64_t skipped_steps = 0;
  // The highest validation score so far.
  std::optional<double> best;
};

}  // namespace shardline
