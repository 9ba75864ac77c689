#pragma once

#include <string_view>

namespace shardline {

// The packages take theirs from `shardline --version`.
inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace shardline
