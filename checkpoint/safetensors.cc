#include "checkpoint/safetensors.h"

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/log/absl_check.h"
#include "common/json.h"

namespace shardline {
namespace {

std::optional<int64_t> TensorBytes(std::string_view dtype, std::span<const int64_t> shape) {
  int64_t bytes = ElementBytes(dtype);
  for (int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace

// Every type's name gives its width in bits (F32, BF16, F8_E5M2), except BOOL's.
int64_t ElementBytes(std::string_view dtype) {
  if (dtype.ends_with("64")) return 8;
  if (dtype.ends_with("32")) return 4;
  return dtype.ends_with("16") ? 2 : 1;
}

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(
    const std::filesystem::path& path, std::span<const TensorLayout> tensors,
    const std::map<std::string, std::string>& metadata) {
  SafetensorsWriter writer;
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t offset = 0;
  for (const TensorLayout& tensor : tensors) {
    const std::optional<int64_t> bytes = TensorBytes(tensor.dtype, tensor.shape);
    if (!bytes) return BadInput("tensor ", tensor.name, " has an impossible shape");
    if (header.contains(tensor.name)) return BadInput("two tensors are named ", tensor.name);
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + *bytes}}};
    writer.regions_.push_back({offset, *bytes});
    offset += *bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t size = text.size();
  text.insert(0, AsBytes(std::span(&size, 1)));

  ASSIGN_OR_RETURN(writer.file_, OutputFile::Create(path));
  RETURN_IF_ERROR(writer.file_.WriteAt(0, text));
  writer.header_.Extend(text);
  return writer;
}

absl::Status SafetensorsWriter::Append(size_t tensor, std::string_view bytes) {
  Region& region = regions_[tensor];
  RETURN_IF_ERROR(file_.WriteAt(header_.bytes + region.offset + region.written.bytes, bytes));
  region.written.Extend(bytes);
  return absl::OkStatus();
}

absl::StatusOr<FileDigest> SafetensorsWriter::Finish() {
  FileDigest whole = header_;
  for (const auto& [offset, size, written] : regions_) {
    ABSL_CHECK_EQ(written.bytes, size);
    whole.crc32c = static_cast<uint32_t>(
        absl::ConcatCrc32c(absl::crc32c_t(whole.crc32c), absl::crc32c_t(written.crc32c), size));
    whole.bytes += size;
  }
  RETURN_IF_ERROR(file_.Sync());
  return whole;
}

absl::StatusOr<Safetensors> Safetensors::Parse(MappedFile file, const std::filesystem::path& path) {
  Safetensors result;
  result.path_ = path.string();
  result.file_ = std::move(file);
  std::string_view data = result.file_.bytes();

  uint64_t size = 0;
  if (data.size() >= sizeof(size)) std::memcpy(&size, data.data(), sizeof(size));
  if (size == 0 || size > data.size() - sizeof(size)) {
    return BadInput(result.path_, " is cut short or is not a safetensors file");
  }
  const std::string_view text = data.substr(sizeof(size), size);
  data.remove_prefix(sizeof(size) + size);

  const std::string malformed = result.path_ + " has a malformed header";
  ASSIGN_OR_RETURN(const nlohmann::json header, WithContext(ParseJson(text), malformed));
  try {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const auto dtype = entry.at("dtype").get<std::string>();
      const auto [begin, end] = entry.at("data_offsets").get<std::array<int64_t, 2>>();
      const auto shape = entry.at("shape").get<std::vector<int64_t>>();
      if (begin < 0 || end < begin || end > std::ssize(data) ||
          TensorBytes(dtype, shape) != end - begin) {
        return BadInput(result.path_, ": tensor ", name, " is cut short or has the wrong size");
      }
      result.entries_[name] = {dtype, shape, data.substr(begin, end - begin)};
    }
  } catch (const nlohmann::json::exception& error) {
    return BadInput(malformed, ": ", error.what());
  }
  return result;
}

absl::StatusOr<std::string_view> Safetensors::Find(const std::string& name,
                                                   std::string_view dtype) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return BadInput(path_, " has no tensor ", name);
  const Entry& entry = found->second;
  if (entry.dtype != dtype) {
    return BadInput(path_, ": tensor ", name, " is ", entry.dtype, ", expected ", dtype);
  }
  if (reinterpret_cast<uintptr_t>(entry.bytes.data()) % ElementBytes(dtype) != 0) {
    return BadInput(path_, ": tensor ", name, " is not aligned");
  }
  return entry.bytes;
}

}  // namespace shardline
