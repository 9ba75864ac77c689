#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/text_file.h"
#include "data/zip_archive.h"

namespace shardline {

// The files of a folder or a zip, at any depth, or else one file. Hidden files and linked
// folders are left out. Not thread-safe.
class FileBundle {
 public:
  struct File {
    // Within the folder or zip.
    std::filesystem::path name;
    // For errors. Outside a zip it is the file's path.
    std::string label;

    // The last part of the name, without its extension and any .gz.
    std::string Stem() const;
  };

  static absl::StatusOr<FileBundle> Open(const std::filesystem::path& path);

  // Those with one of these lower-case extensions, in any letter case, gzipped or not, by name.
  std::vector<File> Files(std::initializer_list<std::string_view> extensions) const;
  absl::StatusOr<Text> Read(const File& file) const;

  // The file, if the bundle is neither a folder nor a zip. Its extension then does not matter.
  const std::optional<File>& lone_file() const { return lone_file_; }

 private:
  std::optional<ZipArchive> zip_;
  std::optional<File> lone_file_;
  std::vector<File> files_;
};

}  // namespace shardline
