#include "data/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/huge_pages.h"
#include "common/input_limits.h"

namespace shardline {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// In the header's Python dictionary, the text between `open` and `close` that follows `key`.
std::string_view ValueOf(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(absl::StrCat("'", key, "':"));
  if (at == header.npos) return "?";
  header = absl::StripLeadingAsciiWhitespace(header.substr(at + key.size() + 3));
  const size_t end = header.find(close, 1);
  return header.starts_with(open) && end != header.npos ? header.substr(1, end - 1) : "?";
}

template <typename T, typename Stored>
bool Fits(Stored value) {
  if constexpr (std::is_same_v<T, double>) {
    return true;
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::isfinite(static_cast<T>(value));
  } else if constexpr (std::is_integral_v<Stored>) {
    return std::in_range<T>(value);
  } else {
    const auto number = static_cast<double>(value);
    return std::abs(number) < 0x1p63 && number == std::trunc(number);
  }
}

}  // namespace

absl::StatusOr<NpyArray> NpyArray::Read(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return Parse(file.bytes(), std::make_shared<MappedFile>(file), path.string());
}

absl::StatusOr<NpyArray> NpyArray::Parse(std::string_view bytes, std::shared_ptr<const void> owner,
                                         std::string name) {
  NpyArray array;
  array.name_ = std::move(name);
  array.owner_ = std::move(owner);
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) {
    return BadInput(array.name_, " is not an npy file");
  }
  // Two bytes of version, then the header's length: in two bytes for version 1, later in four.
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kMagic.size() + 2, length_bytes);
  bytes.remove_prefix(kMagic.size() + 2 + length_bytes);
  if (length > bytes.size()) return BadInput(array.name_, " is cut short within its header");
  array.data_ = bytes.substr(length);
  RETURN_IF_ERROR(WithContext(array.ParseHeader(bytes.substr(0, length)), array.name_));
  return array;
}

absl::Status NpyArray::ParseHeader(std::string_view header) {
  const std::string_view type = ValueOf(header, "descr", '\'', '\'');
  int width = 0;
  if (type.size() < 3 || !absl::SimpleAtoi(type.substr(2), &width) || width < 1) {
    return BadInput("its elements are not plain numbers or strings (pickled objects are not read)");
  }
  big_endian_ = type[0] == '>';
  type_ = type.substr(1);
  item_bytes_ = int64_t{width} * (type_[0] == 'U' ? 4 : 1);

  int64_t bytes = item_bytes_;
  for (std::string_view text : absl::StrSplit(ValueOf(header, "shape", '(', ')'),
                                              absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    int64_t& extent = shape_.emplace_back();
    if (!absl::SimpleAtoi(text, &extent) || extent < 0 ||
        __builtin_mul_overflow(bytes, extent, &bytes)) {
      return BadInput("its header has no valid shape");
    }
  }
  if (bytes == 0 && std::ranges::max(shape_) > kMaxEmptyRows) {
    return BadInput("it has no elements, but a side of ", std::ranges::max(shape_));
  }
  if (bytes > std::ssize(data_)) {
    return BadInput("it is cut short: its shape needs ", bytes, " bytes, and it has ",
                    data_.size());
  }
  data_ = data_.substr(0, bytes);
  column_major_ = shape_.size() > 1 && absl::StrContains(header, "'fortran_order': True");
  if (column_major_ && shape_.size() > 2) {
    return BadInput("Fortran order is read only for matrices; save it with np.ascontiguousarray");
  }
  return absl::OkStatus();
}

template <typename Stored, typename T>
absl::StatusOr<std::vector<T>> NpyArray::Convert(size_t first, size_t count) const {
  std::vector<T> values = InHugePages<T>(count);
  for (size_t i = first; i < first + count; ++i) {
    const size_t from = column_major_ ? i % shape_[1] * shape_[0] + i / shape_[1] : i;
    std::array<char, sizeof(Stored)> bytes;
    std::memcpy(bytes.data(), data_.data() + from * sizeof(Stored), sizeof(Stored));
    if (big_endian_) std::ranges::reverse(bytes);
    const auto value = std::bit_cast<Stored>(bytes);
    if (!Fits<T>(value)) {
      return BadInput(name_, ": element ", i, " is ", static_cast<double>(value), ", not ",
                      std::is_integral_v<T> ? "a 64-bit integer" : "a finite float32");
    }
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number.
    values[i - first] = static_cast<T>(value);
  }
  return values;
}

template <typename T>
absl::StatusOr<std::vector<T>> NpyArray::As(size_t first, size_t count) const {
  if (type_ == "f2") return Convert<_Float16, T>(first, count);
  if (type_ == "f4") return Convert<float, T>(first, count);
  if (type_ == "f8") return Convert<double, T>(first, count);
  if (type_ == "i1") return Convert<int8_t, T>(first, count);
  if (type_ == "i2") return Convert<int16_t, T>(first, count);
  if (type_ == "i4") return Convert<int32_t, T>(first, count);
  if (type_ == "i8") return Convert<int64_t, T>(first, count);
  if (type_ == "u1" || type_ == "b1") return Convert<uint8_t, T>(first, count);
  if (type_ == "u2") return Convert<uint16_t, T>(first, count);
  if (type_ == "u4") return Convert<uint32_t, T>(first, count);
  if (type_ == "u8") return Convert<uint64_t, T>(first, count);
  return BadInput(name_, ": expected numbers, but its type is ", type_);
}

template absl::StatusOr<std::vector<float>> NpyArray::As(size_t, size_t) const;
template absl::StatusOr<std::vector<double>> NpyArray::As(size_t, size_t) const;
template absl::StatusOr<std::vector<int64_t>> NpyArray::As(size_t, size_t) const;

absl::StatusOr<std::string> NpyArray::AsText() const {
  if (type_[0] != 'S' && type_[0] != 'U') {
    return BadInput(name_, ": expected a string, but its type is ", type_);
  }
  std::string text(data_);
  std::erase(text, '\0');
  return text;
}

absl::StatusOr<NpzArchive> NpzArchive::Open(const std::filesystem::path& path) {
  NpzArchive result;
  ASSIGN_OR_RETURN(result.zip_, ZipArchive::Open(path, "an npz file"));
  return result;
}

std::vector<std::string> NpzArchive::Keys() const {
  std::vector<std::string> keys;
  for (std::string_view name : zip_.Names()) {
    if (absl::ConsumeSuffix(&name, ".npy")) keys.emplace_back(name);
  }
  return keys;
}

bool NpzArchive::Has(const std::string& key) const { return zip_.Has(key + ".npy"); }

absl::StatusOr<NpyArray> NpzArchive::Get(const std::string& key) const {
  if (!Has(key)) return BadInput(path(), " has no array '", key, "'");
  std::string label = absl::StrCat(path(), "[", key, "]");
  ASSIGN_OR_RETURN(const ZipArchive::Entry entry, zip_.Read(key + ".npy", label));
  return NpyArray::Parse(entry.bytes, entry.owner, std::move(label));
}

}  // namespace shardline
