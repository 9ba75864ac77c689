#include "worker/run_record.h"

#include <algorithm>
#include <random>
#include <set>
#include <system_error>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/checkpoint.h"
#include "common/status.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kId = "run.id";
constexpr const char* kBatchSizes = "run.batch_sizes";
constexpr const char* kSkippedSteps = "run.skipped_steps";
constexpr const char* kBest = "run.best";

std::string SettingOf(const Checkpoint& checkpoint, const std::string& name) {
  const auto& settings = checkpoint.manifest().settings();
  return settings.contains(name) ? settings.at(name) : "";
}

}  // namespace

RunRecord RunRecord::New(const std::vector<int64_t>& batch_sizes) {
  std::random_device random;
  return {.id = absl::StrFormat("%08x%08x", random(), random()),
          .batch_sizes = absl::StrJoin(batch_sizes, ",")};
}

absl::StatusOr<RunRecord> RunRecord::Resume(const fs::path& path,
                                            const std::vector<int64_t>& batch_sizes,
                                            const Settings& settings) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  RunRecord record = New(batch_sizes);
  const auto check = [&](std::string_view what, const std::string& then, const std::string& now) {
    if (then.empty() || then == now) return absl::OkStatus();
    return BadInput(path.string(), " was trained with ", what, " ", then, ", not ", now,
                    "; to change it, use --warm_start_from_dir instead of --resume");
  };
  // These decide which samples each step takes, and what the tables hold.
  const std::string sizes = SettingOf(checkpoint, kBatchSizes);
  const auto trainers = sizes.empty() ? "" : absl::StrCat(std::ranges::count(sizes, ',') + 1);
  RETURN_IF_ERROR(check("a trainer count of", trainers, absl::StrCat(batch_sizes.size())));
  RETURN_IF_ERROR(check("batch_size", sizes, record.batch_sizes));
  for (const char* name : {"seed", "CPU_NUM", "accumulate", "shuffle", "drop_last", "mode"}) {
    if (settings.contains(name))
      RETURN_IF_ERROR(check(name, SettingOf(checkpoint, name), settings.at(name)));
  }

  if (const std::string id = SettingOf(checkpoint, kId); !id.empty()) record.id = id;
  if (int64_t count = 0; absl::SimpleAtoi(SettingOf(checkpoint, kSkippedSteps), &count))
    record.skipped_steps = count;
  if (double score = 0; absl::SimpleAtod(SettingOf(checkpoint, kBest), &score)) record.best = score;
  return record;
}

RunRecord::Settings RunRecord::AddedTo(Settings settings) const {
  settings[kId] = id;
  settings[kBatchSizes] = batch_sizes;
  settings[kSkippedSteps] = absl::StrCat(skipped_steps);
  if (best) settings[kBest] = absl::StrFormat("%.17g", *best);
  return settings;
}

absl::Status RunRecord::DeleteOldCheckpoints(const fs::path& folder, int keep) const {
  std::error_code error;
  std::set<fs::path> linked;
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> own;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::error_code unreadable;
    if (entry.is_symlink(unreadable)) {
      linked.insert(fs::canonical(entry, unreadable));
    } else if (entry.path().filename().string().starts_with("step-")) {
      const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(entry.path());
      if (!checkpoint.ok() || SettingOf(*checkpoint, kId) != id) continue;
      own.emplace_back(entry.last_write_time(unreadable), checkpoint->step(), checkpoint->folder());
    }
  }
  std::ranges::sort(own);
  for (int i = 0; !error && i < std::ssize(own) - keep; ++i) {
    const fs::path& path = std::get<fs::path>(own[i]);
    if (linked.contains(path)) continue;
    // Renamed first, so that no half of a checkpoint is ever left under its name.
    const fs::path doomed =
        path.parent_path() / absl::StrCat(".deleted-", id, "-", path.filename().string());
    fs::rename(path, doomed, error);
    if (!error) fs::remove_all(doomed, error);
  }
  if (!error) return absl::OkStatus();
  return Failure("cannot delete old checkpoints in ", folder.string(), ": ", error.message());
}

}  // namespace shardline
