#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/file.h"
#include "common/status.h"

namespace shardline {

// A view of row-major numbers to be saved.
struct ArrayView {
  template <typename T>
  static ArrayView Of(std::span<const T> values, std::vector<int64_t> shape) {
    const char* kind = std::is_floating_point_v<T> ? "<f" : (std::is_signed_v<T> ? "<i" : "<u");
    return {absl::StrCat(kind, sizeof(T)), std::move(shape), AsBytes(values)};
  }

  template <typename T>
  static ArrayView Of(std::span<const T> values) {
    return Of(values, {std::ssize(values)});
  }
  template <typename T, size_t kColumns>
  static ArrayView Of(std::span<const std::array<T, kColumns>> rows) {
    ArrayView view = Of<T>({}, {std::ssize(rows), kColumns});
    view.bytes = AsBytes(rows);
    return view;
  }

  // As NumPy spells it.
  std::string type;
  std::vector<int64_t> shape;
  // If they end before the shape is filled, the rest is zeros.
  std::string_view bytes;
};

// What comes before the numbers in an npy file.
std::string NpyHeader(std::string_view type, std::span<const int64_t> shape);

using NamedArrays = std::vector<std::pair<std::string, ArrayView>>;

// Both leave any earlier file as it was unless they succeed.
absl::Status WriteNpy(const ArrayView& array, const std::filesystem::path& path);
absl::Status WriteNpz(const NamedArrays& arrays, const std::filesystem::path& path);

}  // namespace shardline
