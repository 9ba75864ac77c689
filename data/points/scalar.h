#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace shardline {

// The type of a number in a file.
struct Scalar {
  enum Kind { kSigned, kUnsigned, kFloat };

  // Integers of 1, 2, 4 or 8 bytes and floats of 4 or 8.
  bool IsValid() const;

  double Load(const char* bytes, bool big_endian = false) const;
  // Stores a number that was written as text, little-endian. Fails if it does not fit.
  absl::Status Parse(std::string_view text, char* bytes) const;

  Kind kind = kFloat;
  size_t size = 4;
};

}  // namespace shardline
