#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace shardline {

// Refuses deep nesting, as the library copies and prints by recursion.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view text);

}  // namespace shardline
