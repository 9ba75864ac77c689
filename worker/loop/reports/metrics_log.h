#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "shardline/torch/model.h"

namespace shardline {

// Writes one trainer's measurements as JSON Lines and as TensorBoard events, both readable while
// training goes on. See docs/training.md. If a write fails it warns once, and training goes on.
class MetricsLog {
 public:
  // `first_step` is that after which this run starts.
  static absl::StatusOr<MetricsLog> Open(const std::filesystem::path& folder, int rank,
                                         int64_t first_step);

  // `kind` is "train" or "eval".
  void Write(std::string_view kind, int64_t step, const Metrics& values);

  // This trainer's own.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  std::ofstream lines_;
  std::ofstream events_;
  bool warned_ = false;
};

}  // namespace shardline
