// Numbers as text files write them.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "fast_float/fast_float.h"

namespace shardline {

// Reads all of `text`, in which a comma can only be the decimal mark of the writer's locale. "nan"
// and "inf" are numbers too, and one that is too small for T becomes 0.
template <typename T>
bool ParseFloat(std::string_view text, T& value) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const fast_float::parse_options options(fast_float::chars_format::general,
                                          text.find(',') == text.npos ? '.' : ',');
  const auto result = fast_float::from_chars_advanced(text.begin(), text.end(), value, options);
  const bool fits = result.ec == std::errc() ||
                    (result.ec == std::errc::result_out_of_range && std::isfinite(value));
  return fits && result.ptr == text.end();
}

inline absl::Status AppendFloat32(double value, std::vector<float>& values) {
  if (std::abs(value) > std::numeric_limits<float>::max()) {
    return BadInput(value, " is too large for a float32");
  }
  values.push_back(static_cast<float>(value));
  return absl::OkStatus();
}

}  // namespace shardline
