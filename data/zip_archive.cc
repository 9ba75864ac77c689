#include "data/zip_archive.h"

#include "common/buffer.h"
#include "common/file.h"
#include "common/input_limits.h"
#include "zip.h"

namespace shardline {
namespace {

// Entries may overlap, so it is their sum that counts.
uint64_t UnpackedSize(zip_t* archive) {
  uint64_t total = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    zip_stat_t info;
    if (zip_stat_index(archive, i, 0, &info) != 0) continue;
    if (__builtin_add_overflow(total, info.size, &total)) return UINT64_MAX;
  }
  return total;
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::Open(const std::filesystem::path& path,
                                            std::string_view kind) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (archive == nullptr) return BadInput(path.string(), " is cut short or is not ", kind);
  ZipArchive result;
  result.path_ = path.string();
  result.archive_.reset(archive, zip_discard);
  RETURN_IF_ERROR(WithContext(
      CheckInflation(file.bytes().size(), UnpackedSize(archive), "save it without compression"),
      result.path_));
  return result;
}

std::vector<std::string_view> ZipArchive::Names() const {
  std::vector<std::string_view> names(zip_get_num_entries(archive_.get(), 0));
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = absl::NullSafeStringView(zip_get_name(archive_.get(), i, 0));
  }
  return names;
}

bool ZipArchive::Has(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

absl::StatusOr<ZipArchive::Entry> ZipArchive::Read(const std::string& name,
                                                   std::string_view label) const {
  zip_stat_t info;
  const bool found = zip_stat(archive_.get(), name.c_str(), 0, &info) == 0;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(
      found ? zip_fopen_index(archive_.get(), info.index, 0) : nullptr, zip_fclose);
  if (entry == nullptr) return BadInput("cannot read ", label, ": ", zip_strerror(archive_.get()));

  // Asking for a byte more reaches the end of the entry, where libzip verifies its checksum.
  const auto buffer = std::make_shared<Buffer>(info.size + 1);
  uint64_t size = 0;
  zip_int64_t read = 0;
  while ((read = zip_fread(entry.get(), buffer->data() + size, buffer->size() - size)) > 0) {
    size += read;
  }
  if (read < 0 || size != info.size) return BadInput(label, " is cut short or damaged");
  return Entry{{buffer->data(), size}, buffer};
}

}  // namespace shardline
