#include "shardline/worker.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "cluster/stop_signal.h"
#include "common/log.h"
#include "common/machine.h"
#include "server/pserver.h"
#include "worker/client/checkpointing.h"
#include "worker/worker_state.h"

namespace shardline {

using internal::WorkerState;

absl::StatusOr<bool> ServeIfPserver(const std::vector<std::string>& flags) {
  ASSIGN_OR_RETURN(const PserverOptions options, PserverOptions::FromFlags(flags));
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  if (cluster.role != Role::kPserver) return false;
  InitLogging();
  KeepFreedMemory();
  RETURN_IF_ERROR(RunPserver(cluster, options));
  return true;
}

absl::StatusOr<std::unique_ptr<Worker>> Worker::FromEnvironment(const std::stop_token& interrupt) {
  ASSIGN_OR_RETURN(Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  return WorkerState::Join(std::move(cluster), interrupt);
}

Worker::Worker(std::unique_ptr<WorkerState> state) : state_(std::move(state)) {}

Worker::~Worker() {
  // A forked process must not speak for its parent, nor wait for threads that it does not have.
  if (!state_->CheckProcess().ok()) {
    std::ignore = state_.release();
    return;
  }
  Close(Failure("it ended without closing its worker")).IgnoreError();
}

absl::Status Worker::Flush() {
  RETURN_IF_ERROR(state_->CheckOpen());
  return state_->model ? state_->model->bridge()->Flush() : state_->job.client().Flush();
}

absl::StatusOr<std::vector<std::string>> Worker::AllGather(std::string_view value) {
  RETURN_IF_ERROR(Flush());
  return state_->job.client().AllGather("a barrier or all-gather", value);
}

absl::StatusOr<std::filesystem::path> Worker::Save(const std::filesystem::path& folder, bool reuse,
                                                   int increments) {
  if (increments < 0) return BadInput("increments must be 0 or more");
  RETURN_IF_ERROR(Flush());
  RETURN_IF_ERROR(state_->CheckNothingWaits());
  Bridge* const bridge = state_->model ? state_->model->bridge().get() : nullptr;
  if (bridge != nullptr) RETURN_IF_ERROR(bridge->TakeUpChanges());
  Client& client = state_->job.client();
  const auto save = [&]() -> absl::StatusOr<std::filesystem::path> {
    SaveOptions options = state_->identity.OptionsFor(state_->job.cluster(), client.run(), reuse);
    options.increments = increments;
    if (bridge != nullptr) return bridge->client().Save(folder, bridge->WithModel(options));
    RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
    return client.Save(folder, options);
  };
  ASSIGN_OR_RETURN(
      const std::filesystem::path saved,
      client.SaveTogether(folder, step(), bridge != nullptr && IsReplicated(bridge->mode()), save));
  return rank() == 0 ? saved : std::filesystem::path();
}

absl::Status Worker::Restore(const std::filesystem::path& path, Restoring what) {
  return Load(path, what, /*partial=*/false).status();
}

absl::StatusOr<LoadReport> Worker::RestoreMatching(const std::filesystem::path& path,
                                                   Restoring what) {
  return Load(path, what, /*partial=*/true);
}

absl::StatusOr<LoadReport> Worker::Load(const std::filesystem::path& path, Restoring what,
                                        bool partial) {
  RETURN_IF_ERROR(Flush());
  if (!state_->model) RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  Client& client = state_->job.client();
  if (client.just_restarted_alone()) {
    return StateLost(
        "trainer ", rank(),
        " has been restarted and loads a checkpoint, which the other trainers will not");
  }
  // This keeps a restarted trainer from rejoining, and so from restoring over later updates.
  client.BeginNextPhase();
  // Each trainer reads the checkpoint, which another may still be saving.
  if (state_->model) RETURN_IF_ERROR(client.AllGather("a load").status());
  LoadReport report;
  if (state_->model) {
    ASSIGN_OR_RETURN(report, state_->model->bridge()->Restore(path, what, partial));
  } else {
    ASSIGN_OR_RETURN(const proto::LoadResponse tables,
                     client.Restore(path, LoadRequestFor(what, partial)));
    report = internal::ReportOn(tables);
  }
  state_->identity.NoteLoaded(path);
  for (auto* names : {&report.loaded, &report.missing, &report.unexpected})
    std::ranges::sort(*names);
  return report;
}

absl::StatusOr<bool> Worker::StopRequested() {
  RETURN_IF_ERROR(state_->CheckOpen());
  CatchStopSignalIfUnhandled();
  return state_->ShouldStop();
}

absl::Status Worker::Close(absl::Status outcome) {
  RETURN_IF_ERROR(state_->CheckProcess());
  if (state_->closed) return outcome;
  if (outcome.ok()) outcome = Flush();
  if (outcome.ok()) outcome = state_->CheckNothingWaits();
  state_->closed = true;
  outcome = state_->job.Leave(std::move(outcome));
  state_->last_step = step();
  state_->model.reset();
  state_->job.AwaitOtherTrainers();
  ReleaseStopSignal();
  outcome.Update(state_->CheckFinished());
  return outcome;
}

int Worker::rank() const { return state_->job.cluster().index; }
int Worker::trainers() const { return state_->job.cluster().trainers; }
bool Worker::restarted() const { return state_->job.client().restarted(); }

int64_t Worker::step() const {
  if (state_->model) return state_->model->bridge()->step();
  return state_->use == WorkerState::Use::kModel || state_->use == WorkerState::Use::kLoop
             ? state_->last_step
             : state_->job.client().step();
}

}  // namespace shardline
