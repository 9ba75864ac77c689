#include "worker/worker_state.h"

#include <unistd.h>

#include <utility>

#include "cluster/stop_signal.h"
#include "common/status.h"

namespace shardline::internal {

absl::Status WorkerIsClosed() { return BadInput("the worker is closed"); }

absl::Status TablesNeedHybrid() {
  return BadInput(
      "in allreduce mode a model cannot have open tables beside it; use the mode hybrid");
}

absl::StatusOr<std::unique_ptr<Worker>> WorkerState::Join(Cluster cluster,
                                                          const std::stop_token& interrupt,
                                                          StoreOpener* open_store) {
  if (cluster.role != Role::kTrainer) {
    return BadInput("only a trainer has a worker, and this is ", cluster.Describe(),
                    "; call ServeIfPserver first");
  }
  if (cluster.command == 0) cluster.command = FingerprintOfCommand(OwnArguments());
  auto state = std::make_unique<WorkerState>(std::move(cluster), interrupt, open_store);
  RETURN_IF_ERROR(state->job.Join());
  std::unique_ptr<Worker> worker(new Worker(std::move(state)));
  Of(*worker).worker_ = worker.get();
  return worker;
}

WorkerState::WorkerState(Cluster cluster, const std::stop_token& interrupt, StoreOpener* open_store)
    : job(std::move(cluster), interrupt, open_store), process_(getpid()) {}

absl::Status WorkerState::CheckProcess() const {
  if (getpid() == process_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the worker belongs to process ", process_,
                                                    ", and cannot be used after a fork"));
}

absl::Status WorkerState::CheckOpen() const {
  RETURN_IF_ERROR(CheckProcess());
  return closed ? WorkerIsClosed() : absl::OkStatus();
}

Table WorkerState::Adopt(Table table) const {
  table.worker_ = worker_;
  return table;
}

absl::Status WorkerState::CheckNothingWaits() const {
  if (!model || !model->bridge()->has_added()) return absl::OkStatus();
  return BadInput(
      "beside a model, a push is applied by the optimizer's next step, and none has followed the "
      "last push");
}

absl::StatusOr<bool> WorkerState::AskedToStop() {
  if (!StopSignalled()) return job.client().StopRequested();
  if (!std::exchange(passed_on_signal_, true)) RETURN_IF_ERROR(job.client().RequestStop());
  return true;
}

// Trainers in lockstep hear of a request at different moments, and must stop after the same step.
absl::StatusOr<bool> WorkerState::ShouldStop() {
  constexpr absl::Duration kNoLongerStepping = absl::Seconds(5);
  ASSIGN_OR_RETURN(const bool asked, AskedToStop());
  Client& client = job.client();
  const std::optional<Deadline> last_step_together =
      model ? model->last_vote() : client.last_joint_push();
  const bool stepping = last_step_together && Since(*last_step_together) < kNoLongerStepping;
  stopped |= (asked && !stepping) || (model ? model->voted_to_stop() : client.AgreedToStop());
  if (stopped) client.NoteStopped();
  return stopped;
}

absl::Status WorkerState::CheckFinished() const {
  return stopped ? job.cluster().OutcomeOfStop() : absl::OkStatus();
}

absl::Status WorkerState::CheckUse(Use wanted) const {
  RETURN_IF_ERROR(CheckOpen());
  if (use == Use::kLoop || (use == Use::kModel && wanted != Use::kTables)) {
    return BadInput("this worker has a model already, and so can take no other",
                    use == Use::kLoop ? " and open no table" : "");
  }
  if (use == Use::kTables && wanted == Use::kLoop) {
    return BadInput(
        "this worker has opened tables of its own, and so cannot run the training loop");
  }
  if (wanted == Use::kModel && job.client().stepped()) {
    return BadInput(
        "this worker has pushed to tables of its own; distribute the model before that");
  }
  if (wanted == Use::kTables && job.cluster().pservers.empty() && !job.cluster().alone()) {
    return BadInput("with ", job.cluster().trainers, " trainers, tables need pservers: launch the ",
                    "job with --servers, or set PADDLE_PSERVERS_IP_PORT_LIST");
  }
  if (model && model->bridge()->copies_rows()) return TablesNeedHybrid();
  // Only the training loop can tell which all-gather comes next from its step alone.
  if (wanted != Use::kLoop && job.client().rejoined()) {
    return StateLost("trainer ", job.cluster().index,
                     " cannot rejoin a job that is in lockstep, or has restored or joined");
  }
  return absl::OkStatus();
}

}  // namespace shardline::internal
