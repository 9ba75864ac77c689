#include "worker/client/client.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/file.h"
#include "common/status.h"
#include "common/vector_math.h"
#include "worker/client/checkpointing.h"
#include "worker/client/plans.h"
#include "worker/client/remote/remote_shard.h"
#include "worker/client/session.h"
#include "worker/client/stored_rows.h"
#include "worker/client/transfers.h"

namespace shardline {

using internal::PackedPushes;

class Client::Impl {
 public:
  Impl(const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards)
      : session(cluster, std::move(shards)) {}

  absl::StatusOr<Table> Open(internal::OpenTable table) {
    RETURN_IF_ERROR(transfers.Flush());
    auto request = session.NewRequest<proto::OpenTableRequest>();
    *request.mutable_spec() = table.spec;
    table.handles.resize(session.shards());
    RETURN_IF_ERROR(session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
      ASSIGN_OR_RETURN(const proto::OpenTableResponse response, shard.rows().OpenTable(request));
      table.handles[index] = response.table();
      return absl::OkStatus();
    }));
    const Wire wire = table.wire;
    Table handle;
    handle.open_ =
        &tables_.try_emplace({request.spec().name(), wire}, std::move(table)).first->second;
    known_.insert(handle.open_);
    return handle;
  }

  absl::Status CheckKnown(Table table) const {
    return known_.contains(table.open_) ? absl::OkStatus()
                                        : BadInput("a table was not opened by this client");
  }

  // Also waits for what is queued, which comes first.
  absl::StatusOr<const internal::OpenTable*> Sparse(Table table) {
    RETURN_IF_ERROR(CheckKnown(table));
    if (table.open_->dense())
      return BadInput(table.open_->spec.name(), " is a dense tensor, and has no rows");
    RETURN_IF_ERROR(transfers.Flush());
    return table.open_;
  }

  template <typename Float>
  absl::StatusOr<std::vector<internal::Selection<Float>>> Plan(
      const std::vector<Rows<Float>>& list) {
    std::vector<internal::Selection<Float>> plan;
    for (const auto& [table, ids, values] : list) {
      RETURN_IF_ERROR(CheckKnown(table));
      ASSIGN_OR_RETURN(auto selection,
                       internal::Selection<Float>::Create(*table.open_, ids, values));
      plan.push_back(std::move(selection));
    }
    return plan;
  }

  absl::StatusOr<PackedPushes> Pack(const std::vector<Rows<const float>>& list,
                                    const proto::PushHeader& header) {
    RETURN_IF_ERROR(transfers.failure());
    ASSIGN_OR_RETURN(const internal::PushPlan plan, Plan(list));
    std::set<std::string_view> seen;
    for (size_t i = 0; i < list.size(); ++i) {
      const std::string& name = plan[i].table().spec.name();
      if (!seen.insert(name).second) {
        return BadInput("table ", name, " appears twice in one push");
      }
      if (header.kind() == proto::PushHeader::VALUES &&
          plan[i].groups().ids().size() < list[i].ids.size()) {
        return BadInput("table ", name, ": an id is assigned twice");
      }
    }
    PackedPushes pushes(session.shards());
    RETURN_IF_ERROR(session.ForEachShard([&](Shard&, int index) -> absl::Status {
      ASSIGN_OR_RETURN(pushes[index], internal::PackForShard(plan, header, session, index));
      return absl::OkStatus();
    }));
    return pushes;
  }

  // All-gathers are told apart by their count, so a restarted trainer that has left some out would
  // be given the answers of the wrong ones, without waiting.
  absl::Status CheckGathersRepeated() const {
    if (session.phase() > 0 || session.rounds() >= arrival.rounds) return absl::OkStatus();
    return StateLost("trainer ", session.rank(),
                     " cannot rejoin, as it has not repeated its earlier barriers");
  }

  // Counts the steps as taken, unless the gradients are refused.
  absl::StatusOr<PackedPushes> PackSteps(const std::vector<Rows<const float>>& gradients,
                                         PushOptions options) {
    if (options.steps < 1) return BadInput("a push cannot stand for ", options.steps, " steps");
    RETURN_IF_ERROR(CheckGathersRepeated());
    auto header = session.NewRequest<proto::PushHeader>();
    header.set_step(step + options.steps);
    header.set_earlier_steps(options.steps - 1);
    if (options.joint) header.set_kind(proto::PushHeader::JOINT_GRADIENTS);
    ASSIGN_OR_RETURN(PackedPushes pushes, Pack(gradients, header));
    step += options.steps;
    stepped = true;
    last_joint_push = options.joint ? std::optional(Now()) : std::nullopt;
    return pushes;
  }

  absl::Status SendValues(const std::vector<Rows<const float>>& values,
                          proto::PushHeader::Kind kind) {
    auto header = session.NewRequest<proto::PushHeader>();
    header.set_kind(kind);
    ASSIGN_OR_RETURN(const PackedPushes pushes, Pack(values, header));
    return transfers.Push(pushes);
  }

  // How far the others have come, once they have all taken `wanted` steps or are out of data or
  // gone.
  absl::StatusOr<int64_t> AwaitOthers(int64_t wanted) {
    // The others may be waiting for a push of this trainer's that is still queued.
    RETURN_IF_ERROR(transfers.Flush());
    auto request = session.NewRequest<proto::AwaitOthersRequest>();
    request.set_step(wanted);
    request.set_data_ends(data_ends);
    std::vector<int64_t> reached(session.shards());
    RETURN_IF_ERROR(session.ForEachShard([&](Shard& shard, int index) -> absl::Status {
      ASSIGN_OR_RETURN(const proto::AwaitOthersResponse response,
                       shard.rows().AwaitOthers(request));
      reached[index] = response.step();
      return absl::OkStatus();
    }));
    return std::ranges::min(reached);
  }

  std::future<absl::StatusOr<std::filesystem::path>> Save(const std::filesystem::path& folder,
                                                          const SaveOptions& options) {
    AwaitSave();
    if (saver_ == nullptr) saver_ = std::make_unique<ThreadPool>(1);
    auto draft = std::make_shared<internal::Draft>(session, folder, options);
    return saver_->Submit([draft] { return draft->Finish(); });
  }

  void AwaitSave() {
    if (saver_ != nullptr) saver_->Submit([] {}).wait();
  }

  absl::Status Close(absl::Status outcome) {
    if (std::exchange(closed_, true)) return outcome;
    outcome.Update(CheckGathersRepeated());
    transfers.Fail(outcome);
    outcome.Update(transfers.Flush());
    if (outcome.ok()) AwaitSave();
    transfers.Fail(BadInput("the client is closed"));
    session.Leave(outcome, stopped);
    return outcome;
  }

  internal::Session session;
  // Empty once closed, so that nothing in it outlives the tables below.
  internal::Transfers transfers{session};
  internal::Session::Arrival arrival;
  int64_t step = 0;
  bool stepped = false;
  bool stopped = false;
  std::optional<Deadline> last_joint_push;
  // All other trainers are known to have taken this many.
  int64_t others_step = 0;
  int64_t data_ends = 0;
  // Weights have changed other than by a step, since the last SaveTogether.
  bool assigned = false;

 private:
  std::map<std::pair<std::string, Wire>, internal::OpenTable> tables_;
  std::set<const internal::OpenTable*> known_;
  bool closed_ = false;
  std::unique_ptr<ThreadPool> saver_;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const Cluster& cluster,
                                                        const std::stop_token& interrupt) {
  Cluster caller = cluster;
  ASSIGN_OR_RETURN(caller.credentials, cluster.credentials.ForCalling());
  return Connect(caller, internal::MakeRemoteShards(caller, interrupt));
}

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(
    const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards) {
  if (cluster.role != Role::kTrainer) return BadInput("only a trainer can connect to pservers");
  if (shards.empty()) return BadInput("no pservers are named");
  auto impl = std::make_unique<Impl>(cluster, std::move(shards));
  const absl::StatusOr<internal::Session::Arrival> arrival = impl->session.Join();
  if (!arrival.ok()) return impl->Close(arrival.status());
  impl->arrival = *arrival;
  impl->step = arrival->step;
  return std::unique_ptr<Client>(new Client(std::move(impl)));
}

Client::Client(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Client::~Client() { Close(Failure("it ended without closing its client")).IgnoreError(); }

absl::StatusOr<Table> Client::OpenTable(const TableOptions& options, bool trainer_state) {
  ASSIGN_OR_RETURN(internal::OpenTable table, internal::Describe(options));
  table.spec.set_trainer_state(trainer_state);
  return impl_->Open(std::move(table));
}

absl::StatusOr<Table> Client::OpenTensor(const TensorOptions& options,
                                         std::span<const float> initial) {
  ASSIGN_OR_RETURN(internal::OpenTable described, internal::Describe(options));
  // Checked before the tensor is opened, or a mistake here would leave it open but without values.
  RETURN_IF_ERROR(internal::Selection<const float>::Create(described, {}, initial).status());
  if (!AllFinite(initial)) return BadInput("tensor ", options.name, ": a value is not finite");
  ASSIGN_OR_RETURN(const Table table, impl_->Open(std::move(described)));
  RETURN_IF_ERROR(impl_->SendValues({{table, {}, initial}}, proto::PushHeader::FIRST_VALUES));
  return table;
}

absl::Status Client::Pull(const std::vector<Rows<float>>& reads) {
  ASSIGN_OR_RETURN(const internal::PullPlan plan, impl_->Plan(reads));
  return impl_->transfers.Pull(plan);
}

std::future<absl::Status> Client::PullAsync(const std::vector<Rows<float>>& reads) {
  absl::StatusOr<internal::PullPlan> plan = impl_->Plan(reads);
  return plan.ok() ? impl_->transfers.QueuePull(*std::move(plan)) : Ready(plan.status());
}

absl::Status Client::Push(const std::vector<Rows<const float>>& gradients, PushOptions options) {
  ASSIGN_OR_RETURN(const PackedPushes pushes, impl_->PackSteps(gradients, options));
  return impl_->transfers.Push(pushes);
}

absl::Status Client::PushAsync(const std::vector<Rows<const float>>& gradients,
                               PushOptions options) {
  ASSIGN_OR_RETURN(PackedPushes pushes, impl_->PackSteps(gradients, options));
  impl_->transfers.QueuePush(std::move(pushes));
  return absl::OkStatus();
}

absl::Status Client::Assign(const std::vector<Rows<const float>>& weights) {
  impl_->assigned = true;
  return impl_->SendValues(weights, proto::PushHeader::VALUES);
}

absl::StatusOr<TableSummary> Client::Summarize(Table table) {
  ASSIGN_OR_RETURN(const internal::OpenTable* open, impl_->Sparse(table));
  return internal::SummarizeRows(session(), *open);
}

absl::Status Client::Scan(Table table, TableScan& scan) {
  ASSIGN_OR_RETURN(const internal::OpenTable* open, impl_->Sparse(table));
  return internal::ScanRows(session(), *open, scan);
}

absl::Status Client::Delete(Table table, std::span<const uint64_t> ids) {
  ASSIGN_OR_RETURN(const internal::OpenTable* open, impl_->Sparse(table));
  ASSIGN_OR_RETURN(const PackedPushes pushes, internal::PackRemovals(session(), *open, ids));
  impl_->assigned = true;
  return impl_->transfers.Push(pushes);
}

absl::Status Client::CheckGradients(const std::vector<Rows<const float>>& gradients) {
  proto::PushHeader header;
  header.set_step(step() + 1);
  return impl_->Pack(gradients, header).status();
}

void Client::Tune(Table table, const proto::Optimizer& optimizer) {
  table.open_->tuned = optimizer;
}

absl::StatusOr<bool> Client::AwaitOthers(int64_t step) {
  if (impl_->others_step < step) {
    ASSIGN_OR_RETURN(impl_->others_step, impl_->AwaitOthers(step));
  }
  return impl_->others_step >= step;
}

absl::Status Client::ReportEndOfData() {
  ++impl_->data_ends;
  // Answers leave out the trainers that are out of data, so none holds beyond this.
  impl_->others_step = 0;
  return impl_->AwaitOthers(0).status();
}

absl::Status Client::RequestStop() {
  return session().ForEachShard(
      [&](Shard& shard, int) { return shard.coordination().RequestStop(session().caller()); });
}

absl::StatusOr<bool> Client::StopRequested() {
  bool any = false;
  for (int index = 0; index < session().shards(); ++index) {
    ASSIGN_OR_RETURN(const bool requested,
                     session().shard(index).coordination().StopRequested(session().caller()));
    any |= requested;
  }
  return any;
}

bool Client::AgreedToStop() {
  for (int index = 0; index < session().shards(); ++index) {
    // The answers to later pushes may have reached only some of the trainers.
    const int64_t stop_step = session().shard(index).rows().stop_step();
    if (stop_step > 0 && stop_step <= step() - internal::kMaxQueuedPushes) return true;
  }
  return false;
}

std::optional<Deadline> Client::last_joint_push() const { return impl_->last_joint_push; }

void Client::NoteStopped() { impl_->stopped = true; }

absl::Status Client::Flush() { return impl_->transfers.Flush(); }

absl::StatusOr<std::vector<std::string>> Client::AllGather(std::string_view purpose,
                                                           std::string_view value) {
  RETURN_IF_ERROR(Flush());
  return impl_->session.AllGather(purpose, value);
}

void Client::BeginPhase(int64_t phase) { session().BeginPhase(phase); }
void Client::BeginNextPhase() { BeginPhase(std::max(session().phase(), kStartPhase) + 1); }

void Client::CountDirectGather() { session().CountDirectGather(); }

absl::StatusOr<std::vector<int>> Client::ReportStall() {
  ASSIGN_OR_RETURN(const proto::StallResponse stall,
                   session().shard(0).coordination().ReportStall(session().caller()));
  return std::vector(stall.awaited().begin(), stall.awaited().end());
}

absl::StatusOr<int64_t> Client::LostPushes() {
  RETURN_IF_ERROR(Flush());
  int64_t lost = 0;
  for (int index = 0; index < session().shards(); ++index) {
    ASSIGN_OR_RETURN(const proto::ShardStatus status,
                     session().shard(index).coordination().Report());
    lost += status.lost_pushes();
  }
  return lost;
}

absl::StatusOr<std::filesystem::path> Client::Save(const std::filesystem::path& folder,
                                                   const SaveOptions& options) {
  const Deadline deadline = After(session().timeouts().progress);
  while (true) {
    absl::StatusOr<std::filesystem::path> saved = SaveAsync(folder, options).get();
    if (!absl::IsFailedPrecondition(saved.status()) || Now() > deadline) return saved;
  }
}

std::future<absl::StatusOr<std::filesystem::path>> Client::SaveAsync(
    const std::filesystem::path& folder, const SaveOptions& options) {
  const absl::Status status = Flush();
  return status.ok() ? impl_->Save(folder, options)
                     : Ready<absl::StatusOr<std::filesystem::path>>(status);
}

absl::StatusOr<std::filesystem::path> Client::SaveTogether(
    const std::filesystem::path& folder, int64_t step, bool replicated,
    absl::FunctionRef<absl::StatusOr<std::filesystem::path>()> save) {
  // The checkpoint would wait for that push.
  if (has_torn_push())
    return StateLost("trainer ", rank(), " cannot save, as it was killed in the middle of a push");
  auto begin = session().NewRequest<proto::BeginSaveRequest>();
  begin.set_token(Nonce());
  begin.set_step(step);
  begin.set_folder(folder.string());
  begin.set_assigned(std::exchange(impl_->assigned, false) || replicated);
  ASSIGN_OR_RETURN(const proto::BeginSaveResponse turn,
                   session().shard(0).coordination().BeginSave(begin));
  if (!turn.checkpoint().empty()) return turn.checkpoint();

  absl::StatusOr<std::filesystem::path> saved = save();
  const absl::StatusOr<Checkpoint> checkpoint =
      saved.ok() ? Checkpoint::Open(*saved) : saved.status();
  auto end = session().NewRequest<proto::EndSaveRequest>();
  *end.mutable_outcome() = ToOutcome(checkpoint.status());
  if (checkpoint.ok()) {
    end.set_checkpoint(saved->string());
    *end.mutable_trainer_steps() = checkpoint->manifest().trainer_steps();
  }
  const absl::Status told = session().shard(0).coordination().EndSave(end);
  RETURN_IF_ERROR(checkpoint.status());
  RETURN_IF_ERROR(told);
  return saved;
}

absl::Status Client::CheckCanSave(const std::filesystem::path& folder) {
  RETURN_IF_ERROR(PrepareCheckpointFolder(folder));
  auto request = session().NewRequest<proto::ConfirmSaveRequest>();
  request.set_folder(RealPath(folder).string());
  return session().ForEachShard(
      [&](Shard& shard, int) { return shard.checkpoints().ConfirmSave(request); });
}

proto::LoadRequest LoadRequestFor(Restoring what, bool partial) {
  proto::LoadRequest load;
  load.set_weights_only(what == Restoring::kWeightsOnly);
  load.set_partial(partial);
  return load;
}

absl::StatusOr<proto::LoadResponse> Client::Restore(const std::filesystem::path& path,
                                                    proto::LoadRequest load) {
  *load.mutable_caller() = session().caller();
  RETURN_IF_ERROR(Flush());
  impl_->AwaitSave();
  impl_->assigned = true;
  // The steps are about to change, and a restarted pserver must not take the old ones for lost.
  session().NoteAcknowledged(0);
  RETURN_IF_ERROR(AllGather("the start of a restore").status());
  // Trainer 0 does the work, and tells the others how it went and where each of them stands.
  proto::RestoreReport report;
  if (rank() == 0)
    *report.mutable_outcome() = ToOutcome(RestoreShards(session(), path, load, report));
  ASSIGN_OR_RETURN(const std::vector<std::string> reports,
                   AllGather("the end of a restore", report.SerializeAsString()));
  if (!report.ParseFromString(reports.at(0)) || !report.has_outcome()) {
    return Failure("trainer 0 left without restoring ", path.string());
  }
  const absl::Status outcome = FromOutcome(report.outcome());
  if (absl::IsDataLoss(outcome)) impl_->transfers.Fail(outcome);
  RETURN_IF_ERROR(outcome);
  if (!load.weights_only()) impl_->step = report.trainer_steps(rank());
  impl_->arrival.begun_step = 0;
  session().NoteAcknowledged(impl_->step);
  impl_->others_step = 0;
  return report.tables();
}

absl::Status Client::Close(absl::Status outcome) { return impl_->Close(std::move(outcome)); }

internal::Session& Client::session() { return impl_->session; }
int64_t Client::step() const { return impl_->step; }
bool Client::stepped() const { return impl_->stepped; }
bool Client::restarted() const { return impl_->arrival.replaces_another; }
bool Client::rejoined() const { return impl_->arrival.phase >= kStartPhase; }
bool Client::has_torn_push() const {
  return restarted() && !impl_->stepped && impl_->arrival.begun_step > step();
}

bool Client::just_restarted_alone() const {
  return restarted() && !impl_->stepped && !impl_->arrival.with_the_others;
}

uint64_t Client::run() const { return impl_->arrival.run; }

int Client::rank() const { return impl_->session.rank(); }
int Client::trainers() const { return impl_->session.trainers(); }

}  // namespace shardline
