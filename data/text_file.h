#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace shardline {

// A text file as UTF-8 with "\n" line ends and no byte-order mark. It may be gzipped or UTF-16.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& path);

}  // namespace shardline
