#include "server/confinement.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/file.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

absl::Status Check(std::string_view text, const std::vector<fs::path>& roots, std::string_view verb,
                   std::string_view flags) {
  const fs::path path = text;
  if (!path.is_absolute() || absl::StrContains(text, '\0') ||
      std::count(path.begin(), path.end(), "..") > 0) {
    return absl::PermissionDeniedError(
        absl::StrCat("it takes only absolute paths with no '..', not ", text));
  }
  const fs::path real = RealPath(path);
  for (const fs::path& root : roots) {
    if (std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end()) {
      return absl::OkStatus();
    }
  }
  return absl::PermissionDeniedError(
      absl::StrCat("it may not ", verb, " ", text, ", which is outside its folder (", flags, ")"));
}

}  // namespace

Confinement::Confinement(const fs::path& folder, const std::vector<fs::path>& inputs) {
  if (!folder.empty()) writable_.push_back(RealPath(folder));
  readable_ = writable_;
  for (const fs::path& input : inputs) readable_.push_back(RealPath(input));
}

absl::Status Confinement::CheckWrite(std::string_view path) const {
  return Check(path, writable_, "write", "--folder of `pserver`, --output of `train`");
}

absl::Status Confinement::CheckRead(std::string_view path) const {
  return Check(path, readable_, "read", "--folder and --read_from of `pserver`");
}

}  // namespace shardline
