#pragma once

// The token that a user's processes share when their job has been given none.

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/variables.h"

namespace shardline {

// 256 random bits, as text.
absl::StatusOr<std::string> DrawToken();

// Empty for a user who has no home.
std::filesystem::path UserTokenFile(const Environment& environment);

// Creates the file, for its owner alone, unless it exists. Processes may call this at the same
// time. Fails if the file is another user's, or open to others.
absl::Status PrepareUserTokenFile(const std::filesystem::path& path);

}  // namespace shardline
