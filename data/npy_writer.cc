#include "data/npy_writer.h"

#include <deque>
#include <functional>
#include <memory>
#include <numeric>

#include "absl/strings/str_join.h"
#include "zip.h"

namespace shardline {
namespace {

std::string Encode(const ArrayView& array) {
  std::string file = absl::StrCat(NpyHeader(array.type, array.shape), array.bytes);
  const int64_t bytes = std::reduce(array.shape.begin(), array.shape.end(),
                                    int64_t{array.type.back() - '0'}, std::multiplies());
  return file.append(bytes - array.bytes.size(), '\0');
}

}  // namespace

std::string NpyHeader(std::string_view type, std::span<const int64_t> shape) {
  constexpr std::string_view kStart = {"\x93NUMPY\x01\x00", 8};
  constexpr size_t kAlignment = 64;
  std::string header = absl::StrCat("{'descr': '", type, "', 'fortran_order': False, 'shape': (",
                                    absl::StrJoin(shape, ", "), shape.size() == 1 ? ",)}" : ")}");
  header.append(-(kStart.size() + sizeof(uint16_t) + header.size() + 1) % kAlignment, ' ') += '\n';
  const auto length = static_cast<uint16_t>(header.size());
  return absl::StrCat(kStart, AsBytes(std::span(&length, 1)), header);
}

absl::Status WriteNpy(const ArrayView& array, const std::filesystem::path& path) {
  return ReplaceFile(path, Encode(array));
}

absl::Status WriteNpz(const NamedArrays& arrays, const std::filesystem::path& path) {
  // libzip reads these only as it closes the archive, which it writes aside and then renames.
  std::deque<std::string> files;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) return Failure("cannot write ", path.string());
  const auto error = [&] {
    return Failure("cannot write ", path.string(), ": ", zip_strerror(archive.get()));
  };
  for (const auto& [name, array] : arrays) {
    const std::string& file = files.emplace_back(Encode(array));
    zip_source_t* source = zip_source_buffer(archive.get(), file.data(), file.size(), /*freep=*/0);
    const zip_int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0) {
      return error();
    }
  }
  if (zip_close(archive.get()) != 0) return error();
  std::ignore = archive.release();
  return absl::OkStatus();
}

}  // namespace shardline
