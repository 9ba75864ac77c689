#include <optional>

#include "common/status.h"
#include "shardline/torch/training.h"
#include "worker/loop/resume.h"
#include "worker/loop/training.h"
#include "worker/worker_state.h"

namespace shardline {

absl::StatusOr<TrainResult> Train(Worker& worker, Model& model,
                                  const std::vector<std::string>& flags) {
  using internal::WorkerState;
  WorkerState& state = WorkerState::Of(worker);
  RETURN_IF_ERROR(state.CheckUse(WorkerState::Use::kLoop));
  TrainOptions loop;
  Options options;
  loop.AddSharedTo(options);
  loop.AddTrainingTo(options);
  RETURN_IF_ERROR(options.ParseOnlyFlags(flags));
  ASSIGN_OR_RETURN(const std::optional<Checkpoint> resumed,
                   ResolveResume(loop, state.job.cluster()));
  if (resumed) {
    const auto& saved = resumed->manifest().settings();
    RETURN_IF_ERROR(options.RestoreSettings({saved.begin(), saved.end()}));
  }
  RETURN_IF_ERROR(loop.Resolve(state.job.cluster(), options));
  state.use = WorkerState::Use::kLoop;
  ASSIGN_OR_RETURN(TrainResult result, Train(model, state.job, loop, options.SavedSettings()));
  state.last_step = result.steps;
  state.stopped = result.stopped;
  if (result.stopped) state.job.client().NoteStopped();
  return result;
}

}  // namespace shardline
