#include "worker/loop/resume.h"

#include <algorithm>
#include <filesystem>

#include "common/log.h"
#include "worker/loop/run_record.h"

namespace shardline {
namespace {

// Whether the launcher has started this process again since its job saved a checkpoint.
bool HasOwnCheckpoint(const TrainOptions& options, const Cluster& cluster) {
  return cluster.restarts > 0 &&
         std::ranges::any_of(ListCheckpoints(options.output), [&](const auto& path) {
           const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
           return checkpoint.ok() && RunRecord::JobOf(*checkpoint) == cluster.job;
         });
}

// Takes the newest checkpoint whose manifest is whole, with the older ones of its run in reserve.
absl::StatusOr<std::optional<Checkpoint>> ResumeFromOutput(TrainOptions& options) {
  options.resume.clear();
  std::optional<Checkpoint> newest;
  absl::Status damage;
  for (const std::filesystem::path& path : ListCheckpoints(options.output)) {
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
    if (newest) {
      const bool same_run =
          checkpoint.ok() && RunRecord::IdOf(*checkpoint) == RunRecord::IdOf(*newest);
      if (same_run) options.resume_fallbacks.push_back(checkpoint->folder());
    } else if (checkpoint.ok()) {
      newest = *checkpoint;
    } else {
      LogWarning(checkpoint.status().message(), "; falling back to the checkpoint before");
      damage.Update(checkpoint.status());
    }
  }
  if (newest) {
    options.resume = newest->folder();
    return newest;
  }
  RETURN_IF_ERROR(
      WithContext(damage, absl::StrCat("no checkpoint in ", options.output, " is whole")));
  LogInfo("no checkpoint in ", options.output, " yet; starting afresh");
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<Checkpoint>> ResolveResume(TrainOptions& options,
                                                        const Cluster& cluster) {
  if (options.resume == "auto" || HasOwnCheckpoint(options, cluster)) {
    return ResumeFromOutput(options);
  }
  if (options.resume.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(options.resume));
  options.resume = checkpoint.folder();
  return checkpoint;
}

}  // namespace shardline
