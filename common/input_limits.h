// What keeps a small file from costing much time or memory. docs/files.md lists them for users.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/status.h"

namespace shardline {

inline constexpr int kMaxJsonDepth = 64;
// Of a file, and of a value once its aliases are written out.
inline constexpr size_t kMaxYamlBytes = 256 << 10;
// Of a row of text, and of a node's features.
inline constexpr int64_t kMaxColumns = 1 << 20;
// The rows that a header may claim with no bytes to show for them.
inline constexpr int64_t kMaxEmptyRows = 1 << 20;

// `advice` is for the owner of a file that is sound.
inline absl::Status CheckInflation(uint64_t packed, uint64_t unpacked, std::string_view advice) {
  constexpr uint64_t kAlwaysAllowed = 64 << 20;
  constexpr uint64_t kMaxFactor = 200;
  if (unpacked <= kAlwaysAllowed || unpacked / kMaxFactor <= packed) return absl::OkStatus();
  return BadInput("it inflates to more than ", kMaxFactor, " times its size; if that is right, ",
                  advice);
}

}  // namespace shardline
