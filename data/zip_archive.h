#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

struct zip;

namespace shardline {

// Reads a zip file. Not thread-safe.
class ZipArchive {
 public:
  struct Entry {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  // `kind` is what errors say that the file is not.
  static absl::StatusOr<ZipArchive> Open(const std::filesystem::path& path,
                                         std::string_view kind = "a zip file");

  // They live as long as the archive.
  std::vector<std::string_view> Names() const;
  bool Has(const std::string& name) const;
  // Errors call the entry `label`.
  absl::StatusOr<Entry> Read(const std::string& name, std::string_view label) const;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::shared_ptr<zip> archive_;
};

}  // namespace shardline
