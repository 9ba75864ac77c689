#include "checkpoint/checkpoint_folder.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/file.h"
#include "common/status.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNamePrefix = "step-";

// The numbers in "step-150" or "step-150.2".
using Rank = std::pair<int64_t, int64_t>;

std::optional<Rank> RankOf(const fs::path& path) {
  const std::string filename = path.filename().string();
  std::string_view name = filename;
  if (!absl::ConsumePrefix(&name, kNamePrefix)) return std::nullopt;
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(name, '.');
  Rank rank;
  if (!absl::SimpleAtoi(parts.first, &rank.first)) return std::nullopt;
  if (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &rank.second)) return std::nullopt;
  return rank;
}

// Those named for their step, newest first.
std::vector<std::pair<Rank, fs::path>> ListNamed(const fs::path& folder) {
  std::vector<std::pair<Rank, fs::path>> named;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (const std::optional<Rank> rank = RankOf(entry.path()))
      named.emplace_back(*rank, entry.path());
  }
  std::ranges::sort(named, std::greater());
  return named;
}

// The checkpoint beside `copy` that has the same manifest, or else `copy`.
fs::path OriginalOf(const fs::path& copy) {
  const absl::StatusOr<MappedFile> manifest = MappedFile::Open(copy / kManifestFile);
  if (!manifest.ok()) return copy;
  for (const auto& [rank, path] : ListNamed(RealPath(copy).parent_path())) {
    const absl::StatusOr<MappedFile> other = MappedFile::Open(path / kManifestFile);
    if (other.ok() && other->bytes() == manifest->bytes())
      return copy.parent_path() / path.filename();
  }
  return copy;
}

bool IsCopy(const fs::path& pointer) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(pointer, ignored));
}

}  // namespace

fs::path FollowPointer(const fs::path& path) {
  const fs::path pointer = path.has_filename() ? path : path.parent_path();
  if (pointer.filename() != kLatest && pointer.filename() != kBest) return path;
  if (IsCopy(pointer)) return OriginalOf(pointer);
  std::error_code error;
  std::string target = fs::read_symlink(pointer, error);
  if (error && IsFile(pointer)) std::getline(std::ifstream(pointer), target);
  return target.empty() ? path : pointer.parent_path() / target;
}

absl::Status RemovePointer(const fs::path& pointer) {
  std::error_code error;
  if (IsCopy(pointer)) {
    // A copy that has no original is the only one of its checkpoint, and so is kept.
    const bool spare = OriginalOf(pointer) != pointer;
    const fs::path aside =
        absl::StrCat(pointer.parent_path().string(), spare ? "/.deleted-" : "/former-",
                     pointer.filename().string(), "-", absl::ToUnixSeconds(absl::Now()));
    fs::rename(pointer, aside, error);
    if (!error && spare) fs::remove_all(aside, error);
  } else {
    fs::remove(pointer, error);
  }
  return error ? Failure("cannot remove ", pointer.string(), ": ", error.message())
               : absl::OkStatus();
}

absl::Status PointTo(const fs::path& checkpoint, std::string_view name) {
  const fs::path pointer = checkpoint.parent_path() / name;
  if (IsCopy(pointer)) RETURN_IF_ERROR(RemovePointer(pointer));
  const std::string target = checkpoint.filename();
  const fs::path draft = checkpoint.parent_path() / absl::StrCat(".link-", target);
  std::error_code error;
  fs::remove(draft, error);
  fs::create_directory_symlink(target, draft, error);
  if (error) {
    RETURN_IF_ERROR(ReplaceFile(pointer, target + "\n"));
  } else if (fs::rename(draft, pointer, error); error) {
    return Failure("cannot link ", pointer.string(), ": ", error.message());
  }
  return SyncFolder(checkpoint.parent_path());
}

absl::StatusOr<fs::path> NameCheckpoint(const fs::path& folder, int64_t step) {
  // A rename never replaces a folder that has files, so an earlier run's checkpoint is safe.
  const std::string stem = absl::StrCat(kNamePrefix, step);
  fs::path target = folder.parent_path() / stem;
  std::error_code error;
  for (int copy = 2;; ++copy) {
    fs::rename(folder, target, error);
    if (!error) return target;
    if (!IsFolder(target) || !IsFolder(folder)) break;
    target = folder.parent_path() / absl::StrCat(stem, ".", copy);
  }
  return Failure("cannot publish ", target.string(), ": ", error.message());
}

std::vector<fs::path> ListCheckpoints(const fs::path& folder) {
  std::vector<fs::path> list;
  Rank newest = {std::numeric_limits<int64_t>::max(), 0};
  if (const fs::path latest = FollowPointer(folder / kLatest);
      latest != folder / kLatest || IsFolder(latest)) {
    list.push_back(latest);
    newest = RankOf(latest).value_or(newest);
  }
  for (auto& [rank, path] : ListNamed(folder)) {
    if (rank < newest) list.push_back(std::move(path));
  }
  return list;
}

void RemoveStartingWith(const fs::path& folder, std::string_view prefix) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) fs::remove_all(entry.path(), ignored);
  }
}

absl::Status PrepareCheckpointFolder(const fs::path& folder) {
  RETURN_IF_ERROR(CreateFolder(folder));
  const fs::path trial = folder / absl::StrCat(".draft-trial-", getpid());
  const fs::path renamed = trial.string() + "-renamed";
  RETURN_IF_ERROR(CreateFolder(trial));
  std::error_code error;
  fs::rename(trial, renamed, error);
  std::error_code ignored;
  fs::remove(error ? trial : renamed, ignored);
  if (!error) return absl::OkStatus();
  return BadInput("cannot save in ", folder.string(),
                  ", whose file system does not rename folders: ", error.message());
}

}  // namespace shardline
