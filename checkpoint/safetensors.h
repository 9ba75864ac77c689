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
inline constexpr std::string_view kDtype<uint32_t> = "U32";
template <>
inline constexpr std::string_view kDtype<uint64_t> = "U64";

int64_t ElementBytes(std::string_view dtype);

struct TensorLayout {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
};

// Writes a new file whose tensors may be filled in any order, each from its start to its end.
class SafetensorsWriter {
 public:
  // List wider types first, so that every tensor is aligned.
  static absl::StatusOr<SafetensorsWriter> Create(
      const std::filesystem::path& path, std::span<const TensorLayout> tensors,
      const std::map<std::string, std::string>& metadata = {});

  // `tensor` is a position in that list. Each call is a system call.
  absl::Status Append(size_t tensor, std::string_view bytes);
  // Syncs the file to storage. Every tensor must be full.
  absl::StatusOr<FileDigest> Finish();

 private:
  struct Region {
    int64_t offset = 0;
    int64_t size = 0;
    FileDigest written;
  };

  OutputFile file_;
  FileDigest header_;
  std::vector<Region> regions_;
};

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
  // Of tensors whose bytes are the caller's.
  static Safetensors Of(std::map<std::string, Entry> entries) {
    Safetensors made;
    made.entries_ = std::move(entries);
    return made;
  }

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const MappedFile& file() const { return file_; }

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
