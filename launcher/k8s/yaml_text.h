#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace shardline {

// A YAML document, with its "---", in which no reader can take a string for anything else. Fails if
// one is not UTF-8.
absl::StatusOr<std::string> YamlText(const nlohmann::ordered_json& value);

}  // namespace shardline
