// The safetensors format: an 8-byte length, a JSON header, then the bytes of each tensor.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/file.h"
#include "common/status.h"

namespace shardline {

template <typename T>
inline constexpr std::string_view kDtype;
template <>
inline constexpr std::string_view kDtype<float> = "F32";
template <>
inline constexpr std::string_view kDtype<double> = "F64";
template <>
inline constexpr std::string_view kDtype<int64_t> = "I64";
template <>
inline constexpr std::string_view kDtype<uint64_t> = "U64";

struct TensorLayout {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
};

// Creates a file and writes its header. The caller appends each tensor's bytes, in this order.
// List wider types first, so that every tensor is aligned.
absl::StatusOr<FileWriter> StartSafetensors(const std::filesystem::path& path,
                                            std::span<const TensorLayout> tensors);

// A mapped safetensors file. The spans that it returns live as long as it or any copy does.
class Safetensors {
 public:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    // May be unaligned.
    std::string_view bytes;
  };

  static absl::StatusOr<Safetensors> Parse(MappedFile file, const std::filesystem::path& path);

  const std::map<std::string, Entry>& entries() const { return entries_; }

  template <typename T>
  absl::StatusOr<std::span<const T>> Get(const std::string& name) const {
    ASSIGN_OR_RETURN(std::string_view bytes, Find(name, kDtype<T>));
    return std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T));
  }

 private:
  absl::StatusOr<std::string_view> Find(const std::string& name, std::string_view dtype) const;

  std::string path_;
  MappedFile file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace shardline
