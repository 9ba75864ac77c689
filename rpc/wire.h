// Converts the values of rows to and from the type in which they travel.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "shardline/table_options.h"

namespace shardline {

// In the order of Wire, which is also that of proto::Wire.
inline constexpr std::array<std::string_view, 3> kWireNames = {"float32", "bfloat16", "float16"};

constexpr std::string_view WireName(Wire wire) { return kWireNames[static_cast<int>(wire)]; }

// `name` must be one of kWireNames.
constexpr Wire WireNamed(std::string_view name) {
  return static_cast<Wire>(std::ranges::find(kWireNames, name) - kWireNames.begin());
}

// The bytes need no alignment. Both directions return whether all results are finite, which they
// are not for a value beyond the range of a narrow type.
struct WireCodec {
  static const WireCodec& Of(Wire wire);

  size_t value_bytes;
  bool (*encode)(const float* values, size_t count, char* bytes);
  bool (*decode)(const char* bytes, size_t count, float* values);
};

}  // namespace shardline
