#include "data/points/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>

#include "absl/strings/escaping.h"
#include "common/status.h"
#include "data/number.h"

namespace shardline {
namespace {

// Calls `body` with a zero of the C++ type.
template <typename Body>
auto WithType(Scalar type, Body body) {
  if (type.kind == Scalar::kFloat) return type.size == 4 ? body(float{}) : body(double{});
  const bool is_signed = type.kind == Scalar::kSigned;
  if (type.size == 1) return is_signed ? body(int8_t{}) : body(uint8_t{});
  if (type.size == 2) return is_signed ? body(int16_t{}) : body(uint16_t{});
  if (type.size == 4) return is_signed ? body(int32_t{}) : body(uint32_t{});
  return is_signed ? body(int64_t{}) : body(uint64_t{});
}

}  // namespace

bool Scalar::IsValid() const {
  return std::has_single_bit(size) && size <= 8 && (kind != kFloat || size >= 4);
}

double Scalar::Load(const char* bytes, bool big_endian) const {
  return WithType(*this, [&]<typename T>(T) {
    std::array<char, sizeof(T)> copy;
    std::memcpy(copy.data(), bytes, sizeof(T));
    if (big_endian) std::ranges::reverse(copy);
    return static_cast<double>(std::bit_cast<T>(copy));
  });
}

absl::Status Scalar::Parse(std::string_view text, char* bytes) const {
  const bool parsed = WithType(*this, [&]<typename T>(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      if (!ParseFloat(text, value)) return false;
    } else {
      // By way of a double, as some writers print 255 as 255.000000.
      double number = 0;
      if (!ParseFloat(text, number) || number != std::trunc(number) ||
          number < static_cast<double>(std::numeric_limits<T>::min()) ||
          number >= std::ldexp(1, std::numeric_limits<T>::digits)) {
        return false;
      }
      value = static_cast<T>(number);
    }
    std::memcpy(bytes, &value, sizeof(T));
    return true;
  });
  if (parsed) return absl::OkStatus();
  constexpr std::array<std::string_view, 3> kNames = {"int", "uint", "float"};
  return BadInput("expected a number of type ", kNames[kind], 8 * size, ", not '",
                  absl::Utf8SafeCHexEscape(text.substr(0, 40)), "'");
}

}  // namespace shardline
