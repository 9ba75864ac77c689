#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace shardline {

// Fails, with a command that converts them, if `path` names weights in PyTorch's, Paddle's or
// MindSpore's own format. Two of these are pickles, which can run any code as they are read.
absl::Status RefuseForeignWeights(const std::filesystem::path& path);

}  // namespace shardline
