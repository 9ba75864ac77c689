#include "worker/loop/run_record.h"

#include <algorithm>
#include <functional>
#include <random>
#include <set>
#include <system_error>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/status.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kId = "run.id";
constexpr const char* kJob = "run.job";
constexpr const char* kSkippedSteps = "run.skipped_steps";
constexpr const char* kBestScore = "run.best";
constexpr const char* kData = "run.data";

}  // namespace

RunRecord::Settings RunRecord::Identify(Settings settings, const std::string& data,
                                        const std::string& warm_start, const Settings& others) {
  settings[kData] = data;
  const absl::StatusOr<Checkpoint> start =
      warm_start.empty() ? BadInput() : Checkpoint::Open(warm_start);
  settings["run.warm_start_from_dir"] = start.ok() ? start->manifest().id() : "";
  for (const auto& [name, value] : others) settings["run." + name] = value;
  return settings;
}

RunRecord RunRecord::New(const std::vector<int64_t>& batch_sizes) {
  std::random_device random;
  return {.id = absl::StrFormat("%08x%08x", random(), random()),
          .batch = BatchShares::New(batch_sizes)};
}

absl::StatusOr<RunRecord> RunRecord::Resume(const fs::path& path,
                                            const std::vector<int64_t>& batch_sizes,
                                            const Settings& settings, bool other_data) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  RunRecord record = New(batch_sizes);
  const auto check = [&](std::string_view what, const std::string& then, const std::string& now) {
    if (then.empty() || then == now) return absl::OkStatus();
    return BadInput(path.string(), " was trained with ", what, " ", then, ", not ", now,
                    "; to change it, use --warm_start_from_dir instead of --resume");
  };
  // These decide which samples each step takes, and what the tables hold.
  ASSIGN_OR_RETURN(record.batch, BatchShares::Resume(checkpoint, batch_sizes));
  for (const char* name : {"seed", "CPU_NUM", "accumulate", "shuffle", "drop_last"}) {
    if (settings.contains(name))
      RETURN_IF_ERROR(check(name, checkpoint.setting(name), settings.at(name)));
  }
  // Another number of trainers may need another mode. Only geo keeps other things than the rest.
  if (const std::string mode = checkpoint.setting("mode"); settings.contains("mode")) {
    const bool resized = BatchShares::TrainersOf(checkpoint) != std::ssize(batch_sizes);
    if (!resized || mode == "geo" || settings.at("mode") == "geo")
      RETURN_IF_ERROR(check("mode", mode, settings.at("mode")));
  }
  if (const std::string data = checkpoint.setting(kData);
      !other_data && !data.empty() && data != settings.at(kData)) {
    return BadInput(path.string(),
                    " was trained on other data; to go on with this data add --resume_other_data, "
                    "or use --warm_start_from_dir instead of --resume");
  }
  if (const std::string id = checkpoint.setting(kId); !id.empty()) record.id = id;
  if (int64_t count = 0; absl::SimpleAtoi(checkpoint.setting(kSkippedSteps), &count))
    record.skipped_steps = count;
  if (double score = 0; absl::SimpleAtod(checkpoint.setting(kBestScore), &score))
    record.best = score;
  return record;
}

std::string RunRecord::IdOf(const Checkpoint& checkpoint) { return checkpoint.setting(kId); }
std::string RunRecord::JobOf(const Checkpoint& checkpoint) { return checkpoint.setting(kJob); }

RunRecord::Settings RunRecord::AddedTo(Settings settings) const {
  settings[kId] = id;
  if (!job.empty()) settings[kJob] = job;
  batch.AddTo(settings);
  settings[kSkippedSteps] = absl::StrCat(skipped_steps);
  if (best) settings[kBestScore] = absl::StrFormat("%.17g", *best);
  return settings;
}

absl::Status RunRecord::CheckMayUse(const fs::path& folder, const Settings& settings) const {
  const absl::StatusOr<Checkpoint> latest = Checkpoint::Open(folder / kLatest);
  if (!latest.ok() || IdOf(*latest) == id) return absl::OkStatus();
  const auto refuse = [&](const auto&... difference) {
    return BadInput(folder.string(), " has the checkpoints of a run ", difference...,
                    "; give this run another --output, continue that one with --resume auto, or "
                    "add --reuse_output");
  };
  if (latest->setting(kData).empty()) return refuse("whose data is not known");
  if (latest->setting(kData) != settings.at(kData)) return refuse("on other data");
  Settings own = settings;
  batch.AddTo(own);
  for (const auto& [name, value] : own) {
    const std::string other = latest->setting(name);
    if (other != value)
      return refuse("with ", absl::StripPrefix(name, "run."), " '", other.substr(0, 40), "', not '",
                    value.substr(0, 40), "'");
  }
  return absl::OkStatus();
}

absl::Status RunRecord::DeleteOldCheckpoints(const fs::path& folder, int keep) const {
  std::error_code error;
  std::set<fs::path> needed;
  const auto need = [&](const Checkpoint& checkpoint) {
    for (const Checkpoint::Layer& layer : checkpoint.layers()) needed.insert(layer.folder);
  };
  std::map<std::tuple<fs::file_time_type, int64_t, fs::path>, Checkpoint, std::greater<>> own;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::error_code unreadable;
    const bool link = entry.is_symlink(unreadable) || FollowPointer(entry.path()) != entry.path();
    if (!link && !entry.path().filename().string().starts_with("step-")) continue;
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(entry.path());
    if (!checkpoint.ok()) continue;
    if (link || IdOf(*checkpoint) != id) {
      need(*checkpoint);
    } else {
      own.emplace(std::tuple(entry.last_write_time(unreadable), checkpoint->step(), entry.path()),
                  *checkpoint);
    }
  }
  // Newest first, so that none is ever left without its parent.
  for (const auto& [order, checkpoint] : own) {
    if (keep-- > 0) need(checkpoint);
    const fs::path& path = checkpoint.folder();
    if (error || needed.contains(path)) continue;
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
