#include "worker/loop/run_start.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/log.h"
#include "worker/loop/phases.h"
#include "worker/sync/agreement.h"

namespace shardline {
namespace {

// Trainers that started from different weights would, as replicas, never come together.
absl::Status CheckSameStart(Client& client, int restarts, const TrainOptions& options) {
  std::string start = "a fresh start";
  const std::string& path = options.resume.empty() ? options.warm_start : options.resume;
  if (!path.empty()) {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
    start = absl::StrCat(options.resume.empty() ? "a warm start" : "a resume", " from step ",
                         checkpoint.step());
  }
  absl::Status same = CheckAgreement(client, {}, {start}).status();
  // A scheduler may restart a process before the others have saved, and another try mends that.
  return restarts > 0 && absl::IsInvalidArgument(same) ? Failure(same.message()) : same;
}

absl::StatusOr<RunRecord> Resume(Bridge& bridge, const TrainOptions& options,
                                 const RunRecord::Settings& settings,
                                 const std::vector<int64_t>& batch_sizes) {
  std::vector<std::string> paths = options.resume_fallbacks;
  paths.insert(paths.begin(), options.resume);
  absl::Status first_error;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(RunRecord record,
                     RunRecord::Resume(path, batch_sizes, settings, options.resume_other_data));
    absl::Status status = bridge.Restore(path, Restoring::kEverything).status();
    if (status.ok()) {
      LogInfo("resumed from ", path, " at step ", bridge.step());
      if (record.batch.shares != batch_sizes) {
        LogInfo("the run keeps the size of its batch, of which the trainers now take ",
                absl::StrJoin(record.batch.shares, ", "));
      }
      return record;
    }
    if (!absl::IsInvalidArgument(status)) return status;
    first_error.Update(status);
    if (path != paths.back())
      LogWarning(status.message(), "; falling back to the checkpoint before");
  }
  return first_error;
}

absl::StatusOr<RunRecord> Load(Job& job, Bridge& bridge, const TrainOptions& options,
                               const RunRecord::Settings& settings,
                               const std::vector<int64_t>& batch_sizes) {
  RETURN_IF_ERROR(CheckSameStart(job.client(), job.cluster().restarts, options));
  if (!options.resume.empty()) return Resume(bridge, options, settings, batch_sizes);
  if (!options.warm_start.empty()) {
    RETURN_IF_ERROR(bridge.Restore(options.warm_start, Restoring::kWeightsOnly).status());
    LogInfo("took all weights from ", options.warm_start);
  }
  return RunRecord::New(batch_sizes);
}

}  // namespace

absl::StatusOr<RunStart> StartRun(Job& job, Bridge& bridge, const TrainOptions& options,
                                  const RunRecord::Settings& settings,
                                  const std::vector<int64_t>& batch_sizes) {
  Client& client = job.client();
  RunStart start{.record = RunRecord::New(batch_sizes)};
  if (!client.rejoined()) {
    ASSIGN_OR_RETURN(start.record, Load(job, bridge, options, settings, batch_sizes));
    if (client.rank() == 0 && !options.reuse_output)
      RETURN_IF_ERROR(start.record.CheckMayUse(options.output, settings));
  }
  client.BeginPhase(kStartPhase);
  ASSIGN_OR_RETURN(
      const std::vector<std::string> all,
      client.AllGather("the start of training", absl::StrCat(bridge.step(), " ", start.record.id)));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(all[rank], ' ');
    int64_t step = 0;
    if (!absl::SimpleAtoi(parts.first, &step))
      return Failure("trainer ", rank, " has left the job");
    start.first_step = rank == 0 ? step : std::min(start.first_step, step);
    if (rank == 0) start.record.id = parts.second;
  }
  if (client.rejoined()) {
    LogInfo("rejoined the job after step ", bridge.step());
    // The best score so far, and the count of skipped steps, are as of the run's last checkpoint.
    for (const std::string& path : {options.resume, options.output}) {
      const absl::StatusOr<RunRecord> saved =
          RunRecord::Resume(path, batch_sizes, settings, /*other_data=*/true);
      if (saved.ok() && saved->id == start.record.id) start.record = *saved;
    }
  }
  start.record.job = job.cluster().job;
  return start;
}

}  // namespace shardline
