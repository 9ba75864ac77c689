#include "data/file_bundle.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/file.h"
#include "common/status.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

fs::path WithoutGz(const fs::path& name) {
  return absl::AsciiStrToLower(name.extension().string()) == ".gz" ? name.stem() : name.filename();
}

bool IsHidden(const fs::path& name) {
  return std::any_of(name.begin(), name.end(), [](const fs::path& part) {
    return part != "." && part.string().starts_with('.');
  });
}

}  // namespace

std::string FileBundle::File::Stem() const { return WithoutGz(name).stem(); }

absl::StatusOr<FileBundle> FileBundle::Open(const fs::path& path) {
  FileBundle bundle;
  if (IsFolder(path)) {
    std::error_code error;
    fs::recursive_directory_iterator entry(path, fs::directory_options::skip_permission_denied,
                                           error);
    for (; !error && entry != fs::end(entry); entry.increment(error)) {
      if (IsFolder(entry->path())) continue;
      bundle.files_.push_back({entry->path().lexically_relative(path), entry->path()});
    }
    if (error) return BadInput("cannot list ", path.string(), ": ", error.message());
  } else {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    if (!file.bytes().starts_with("PK\3\4") && !file.bytes().starts_with("PK\5\6")) {
      bundle.files_ = {bundle.lone_file_.emplace(File{path.filename(), path})};
      return bundle;
    }
    ASSIGN_OR_RETURN(bundle.zip_, ZipArchive::Open(path));
    for (std::string_view name : bundle.zip_->Names()) {
      bundle.files_.push_back({name, absl::StrCat(path.string(), "[", name, "]")});
    }
  }
  std::erase_if(bundle.files_, [](const File& file) { return IsHidden(file.name); });
  std::ranges::sort(bundle.files_, {}, &File::label);
  return bundle;
}

std::vector<FileBundle::File> FileBundle::Files(
    std::initializer_list<std::string_view> extensions) const {
  std::vector<File> chosen;
  for (const File& file : files_) {
    const std::string own = absl::AsciiStrToLower(WithoutGz(file.name).extension().string());
    if (std::ranges::count(extensions, own) > 0) chosen.push_back(file);
  }
  return chosen;
}

absl::StatusOr<Text> FileBundle::Read(const File& file) const {
  if (!zip_) return ReadText(file.label);
  ASSIGN_OR_RETURN(const ZipArchive::Entry entry, zip_->Read(file.name, file.label));
  return DecodeText({entry.bytes, entry.owner}, file.label);
}

}  // namespace shardline
