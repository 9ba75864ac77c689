#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "common/options.h"

namespace shardline {

// AddTo explains each setting.
struct PserverOptions {
  void AddTo(Options& options);
  // For a process that is nothing but a pserver, and so is told its folders too.
  static absl::StatusOr<PserverOptions> FromFlags(std::span<const std::string> flags);
  static std::string FlagsHelp();
  // For a job without pservers: fails if any of those settings was given.
  static absl::Status CheckUnused(const Options& options);

  std::string durability = "checkpoint";
  // 0 leaves it to the cluster.
  int replicas = 0;
  bool any_command = false;
  int64_t memory_limit_mb = 0;
  std::string when_full = "fail";
  int64_t push_buffer_mb = 256;
  int metrics_port = 0;

  // The pserver writes only below `folder`. It reads only there
  // and in `inputs`.
  std::filesystem::path folder;
  std::vector<std::filesystem::path> inputs;
};

}  // namespace shardline
