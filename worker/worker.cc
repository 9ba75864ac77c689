#include "shardline/worker.h"

#include <tuple>
#include <utility>

#include "cluster/stop_signal.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/thread_pool.h"
#include "server/pserver.h"
#include "worker/worker_state.h"

namespace shardline {
namespace {

using internal::WorkerState;

absl::Status NotOpened() { return BadInput("the table was not opened by a worker"); }

}  // namespace

absl::StatusOr<bool> ServeIfPserver(const std::vector<std::string>& flags) {
  ASSIGN_OR_RETURN(const PserverOptions options, PserverOptions::FromFlags(flags));
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  if (cluster.role != Role::kPserver) return false;
  InitLogging();
  KeepFreedMemory();
  RETURN_IF_ERROR(RunPserver(cluster, options));
  return true;
}

absl::Status Table::Pull(std::span<const uint64_t> ids, std::span<float> rows) const {
  return worker_ == nullptr ? NotOpened() : worker_->Pull({{*this, ids, rows}});
}

absl::Status Table::Push(std::span<const uint64_t> ids, std::span<const float> gradients,
                         PushOptions options) const {
  return worker_ == nullptr ? NotOpened() : worker_->Push({{*this, ids, gradients}}, options);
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

absl::StatusOr<Table> Worker::OpenTable(const TableOptions& options) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return Adopt(state_->job.client().OpenTable(options));
}

absl::StatusOr<Table> Worker::OpenTensor(const TensorOptions& options,
                                         std::span<const float> initial) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return Adopt(state_->job.client().OpenTensor(options, initial));
}

absl::StatusOr<Table> Worker::Adopt(absl::StatusOr<Table> table) {
  if (table.ok()) {
    table->worker_ = this;
    state_->use = WorkerState::Use::kTables;
  }
  return table;
}

absl::Status Worker::Pull(const std::vector<Rows<float>>& reads) {
  RETURN_IF_ERROR(state_->CheckOpen());
  return state_->job.client().Pull(reads);
}

std::future<absl::Status> Worker::PullAsync(const std::vector<Rows<float>>& reads) {
  absl::Status open = state_->CheckOpen();
  return open.ok() ? state_->job.client().PullAsync(reads) : Ready(std::move(open));
}

absl::Status Worker::Push(const std::vector<Rows<const float>>& gradients, PushOptions options) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return state_->job.client().Push(gradients, options);
}

absl::Status Worker::PushAsync(const std::vector<Rows<const float>>& gradients,
                               PushOptions options) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return state_->job.client().PushAsync(gradients, options);
}

absl::Status Worker::Assign(const std::vector<Rows<const float>>& weights) {
  RETURN_IF_ERROR(state_->CheckOpen());
  return state_->job.client().Assign(weights);
}

absl::Status Worker::Flush() {
  RETURN_IF_ERROR(state_->CheckOpen());
  return state_->model ? state_->model->bridge()->Flush() : state_->job.client().Flush();
}

absl::StatusOr<std::vector<std::string>> Worker::AllGather(std::string_view value) {
  RETURN_IF_ERROR(Flush());
  return state_->job.client().AllGather("a barrier or all-gather", value);
}

absl::StatusOr<std::filesystem::path> Worker::Save(const std::filesystem::path& folder,
                                                   bool reuse) {
  RETURN_IF_ERROR(Flush());
  Bridge* const bridge = state_->model ? state_->model->bridge().get() : nullptr;
  if (bridge != nullptr) RETURN_IF_ERROR(bridge->TakeUpChanges());
  Client& client = state_->job.client();
  const auto save = [&]() -> absl::StatusOr<std::filesystem::path> {
    const SaveOptions options =
        state_->identity.OptionsFor(state_->job.cluster(), client.run(), reuse);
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
  RETURN_IF_ERROR(state_->model ? state_->model->bridge()->Restore(path, what)
                                : client.Restore(path, what));
  state_->identity.NoteLoaded(path);
  return absl::OkStatus();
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
