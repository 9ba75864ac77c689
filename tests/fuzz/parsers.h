// Each parser that Shardline has of its own, behind one signature, for property tests and fuzzing.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace shardline {

// Relative to the checkout. It has a folder of valid inputs for each parser.
inline constexpr std::string_view kSeeds = "tests/fuzz/seeds";

// Reads `bytes` as the product would, with files in `folder`. Any error but BadInput is a fault:
// the parser's own, or a result that breaks what its users rely on.
using Parser = absl::Status (*)(std::string_view bytes, const std::filesystem::path& folder);

const std::map<std::string, Parser>& Parsers();

}  // namespace shardline
