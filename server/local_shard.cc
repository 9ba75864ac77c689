#include "server/local_shard.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/limits.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/status.h"
#include "server/table/pull_answer.h"

namespace shardline {
namespace {

ShardPlace PlaceIn(const Cluster& cluster) {
  if (cluster.pservers.empty()) return {};
  return {cluster.index, static_cast<int>(cluster.pservers.size())};
}

}  // namespace

LocalShard::LocalShard(Cluster cluster, int threads, MemoryLimit limit)
    : cluster_(std::move(cluster)),
      place_(PlaceIn(cluster_)),
      membership_(cluster_.trainers, cluster_.timeouts),
      rendezvous_(cluster_.trainers, cluster_.timeouts.progress,
                  std::bind_front(&Journal::WriteLazily, &journal_)),
      ledger_(cluster_.trainers, cluster_.timeouts.progress),
      joint_step_(cluster_.trainers, cluster_.timeouts.progress),
      save_barrier_(cluster_.trainers, cluster_.timeouts.progress,
                    [this] {
                      proto::ShardStatus status;
                      DescribeTrainers(status);
                      return status;
                    }),
      graph_(place_),
      tables_(cluster_.trainers, threads, limit, journal_, cluster_.timeouts.progress),
      checkpoints_(cluster_, place_, tables_, ledger_, journal_),
      commands_(cluster_.trainers) {}

absl::StatusOr<proto::JoinResponse> LocalShard::Join(const proto::JoinRequest& request) {
  if (request.protocol_version() != kProtocolVersion) {
    return BadInput("it speaks protocol ", kProtocolVersion, ", and the trainer protocol ",
                    request.protocol_version());
  }
  if (request.job() != cluster_.job) return BadInput("it serves another job (SHARDLINE_JOB)");
  if (request.shard() != place_.index || request.shards() != place_.count) {
    return BadInput("it was started as pserver ", place_.index, " of ", place_.count, ", not ",
                    request.shard(), " of ", request.shards(),
                    "; every process needs the same list of pservers");
  }
  if (request.trainers() != cluster_.trainers) {
    return BadInput("it was started for ", cluster_.trainers, " trainers, not ",
                    request.trainers());
  }
  const int rank = request.caller().rank();
  MutexLock lock(members_mutex_);
  RETURN_IF_ERROR(CheckSameRun(request));
  ASSIGN_OR_RETURN(proto::JoinResponse response,
                   membership_.Join(request.caller(), request.replaces(), stop_requested_));
  response.set_heartbeat_timeout_ms(absl::ToInt64Milliseconds(cluster_.timeouts.heartbeat));
  if (response.occupant() != 0) return response;
  commands_[rank] = request.command();
  if (instances_.empty()) instances_.assign(request.instances().begin(), request.instances().end());
  RETURN_IF_ERROR(NoteMember(request.caller(), /*left=*/false));
  if (request.replaces() != 0) {
    LogInfo("a new process has joined as trainer ", rank);
    response.set_rounds(rendezvous_.Withdraw(rank));
    // The old one may have been about to save.
    save_barrier_.Withdraw(rank);
    ledger_.ReleaseIfHeldBy(rank);
  }
  SetPresent(rank, true);
  response.set_step(ledger_.applied(rank));
  response.set_begun_step(ledger_.admitted(rank));
  response.set_phase(rendezvous_.phase());
  response.set_restored(restored_);
  response.set_idle_since_restart(restored_ && updates_ == 0);
  response.set_instance(instance_);
  return response;
}

absl::Status LocalShard::CheckSameRun(const proto::JoinRequest& request) {
  if (request.instances_size() == place_.count && request.instances(place_.index) != instance_) {
    return StateLost("it has been restarted without its rows");
  }
  const auto [known, found] = std::ranges::mismatch(instances_, request.instances());
  if (known != instances_.end() && found != request.instances().end()) {
    return StateLost("pserver ", known - instances_.begin(),
                     " has been restarted without its rows");
  }
  const int rank = request.caller().rank();
  const uint64_t command = rank >= 0 && rank < cluster_.trainers ? commands_[rank] : 0;
  if (command == 0 || command == request.command() || any_command_) return absl::OkStatus();
  const std::string remedy = old_journal_.empty()
                                 ? "give a second job ports of its own"
                                 : absl::StrCat("to start afresh, delete the journal ",
                                                old_journal_.string(), " and the others like it");
  return BadInput("it serves a job whose trainer ", rank, " had another command line; ", remedy,
                  ", or to go on with that job give its pservers --any_command");
}

absl::Status LocalShard::Leave(const proto::LeaveRequest& request) {
  const absl::Status outcome = FromOutcome(request.outcome());
  MutexLock lock(members_mutex_);
  if (request.stopped()) left_unfinished_ = true;
  const absl::Status left = membership_.Leave(request.caller(), outcome);
  // One that a launcher has restarted stays for the trainers that it will restart too.
  if (absl::IsDataLoss(left) && request.job() == cluster_.job && cluster_.restarts == 0 &&
      membership_.NoneHasJoined()) {
    membership_.Fail(left);
  }
  RETURN_IF_ERROR(left);
  // After a failure, those who wait for this trainer must hear of it rather than go on.
  if (!outcome.ok()) return absl::OkStatus();
  SkipTo(request.caller().rank(), request.caller().acknowledged_step(), /*next_follows=*/false);
  SetPresent(request.caller().rank(), false);
  save_barrier_.Withdraw(request.caller().rank());
  return NoteMember(request.caller(), /*left=*/true);
}

absl::Status LocalShard::NoteMember(const proto::Caller& caller, bool left) {
  proto::Note note = NewNote(absl::StrCat("member ", caller.rank()));
  *note.mutable_member()->mutable_caller() = caller;
  note.mutable_member()->set_left(left);
  note.mutable_member()->set_command(commands_[caller.rank()]);
  return journal_.Write(note);
}

void LocalShard::SetPresent(int rank, bool present) {
  rendezvous_.SetPresent(rank, present);
  ledger_.SetPresent(rank, present);
  joint_step_.SetPresent(rank, present);
}

absl::Status LocalShard::Admit(const proto::Caller& caller) {
  RETURN_IF_ERROR(membership_.Admit(caller));
  SkipTo(caller.rank(), caller.acknowledged_step(), /*next_follows=*/false);
  return absl::OkStatus();
}

void LocalShard::SkipTo(int rank, int64_t step, bool next_follows) {
  if (!restored_) return;
  const int64_t lost = ledger_.SkipTo(rank, step, next_follows);
  if (lost == 0) return;
  LogWarning("the restart has lost this pserver's part of ", lost, " pushes of trainer ", rank,
             "; --durability log loses none");
}

absl::StatusOr<proto::ShardStatus> LocalShard::Report() {
  proto::ShardStatus status;
  status.set_shard(place_.index);
  status.set_shards(place_.count);
  status.set_uptime_seconds(absl::ToDoubleSeconds(Since(started_)));
  status.set_resident_bytes(ResidentMemory());
  status.set_memory_limit_bytes(tables_.limit().bytes);
  for (const auto& table : tables()) {
    proto::ShardStatus::Table& entry = *status.add_tables();
    entry.set_name(table->spec().name());
    entry.set_dense(IsDense(table->spec()));
    entry.set_rows(table->rows());
    entry.set_bytes(BytesOf({table}));
    entry.set_updates(table->updates());
    entry.set_evicted_rows(table->evicted_rows());
  }
  proto::ShardStatus::Traffic& traffic = *status.mutable_traffic();
  traffic.set_pulls(pulls_);
  traffic.set_pulled_rows(pulled_rows_);
  traffic.set_updates(updates_);
  traffic.set_updated_rows(updated_rows_);
  DescribeTrainers(status);
  save_barrier_.DescribeWaits(status);
  return status;
}

void LocalShard::DescribeTrainers(proto::ShardStatus& status) {
  membership_.Describe(status);
  ledger_.Describe(status);
  rendezvous_.DescribeWaits(status);
  joint_step_.DescribeWaits(status);
}

absl::StatusOr<bool> LocalShard::StopRequested(const proto::Caller& caller) {
  RETURN_IF_ERROR(Admit(caller));
  return stop_requested_.load();
}

absl::Status LocalShard::RequestStop(const proto::Caller& caller) {
  RETURN_IF_ERROR(Admit(caller));
  AskTrainersToStop();
  return absl::OkStatus();
}

void LocalShard::AskTrainersToStop() {
  stop_requested_ = true;
  ledger_.StopWaiting();
}

absl::Status LocalShard::AwaitEnd() {
  absl::Status outcome = membership_.AwaitEnd();
  const absl::Status cause = outcome.ok() ? Failure("the job has ended") : outcome;
  rendezvous_.Abort(cause);
  ledger_.Abort(cause);
  joint_step_.Abort(cause);
  save_barrier_.Abort(cause);
  checkpoints_.StopCompacting();
  return outcome;
}

absl::StatusOr<proto::OpenTableResponse> LocalShard::OpenTable(
    const proto::OpenTableRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  ASSIGN_OR_RETURN(const int handle, tables_.Open(request.spec()));
  proto::OpenTableResponse response;
  response.set_table(handle);
  return response;
}

absl::Status LocalShard::Pull(const proto::PullRequest& request, ChunkSink sink) {
  RETURN_IF_ERROR(Admit(request.caller()));
  int64_t total = 0;
  for (const proto::PullRequest::Part& part : request.parts()) total += part.ids_size();
  if (total > kMaxIdsPerPull) {
    return BadInput("one call pulls at most ", kMaxIdsPerPull, " rows, not ", total);
  }
  ++pulls_;
  pulled_rows_ += total;
  return AnswerPull(request, tables(), place_, sink);
}

absl::StatusOr<IncomingPush> LocalShard::CheckPush(const proto::PushHeader& header) {
  ASSIGN_OR_RETURN(IncomingPush push, IncomingPush::Create(header, tables(), place_));
  if (std::cmp_greater(push.bytes(), tables_.limit().bytes)) {
    return tables_.limit().Exceeded(absl::StrCat("a push of ", push.bytes() >> 20, " MB"));
  }
  return push;
}

absl::StatusOr<IncomingPush> LocalShard::AdmitPush(const proto::PushHeader& header) {
  RETURN_IF_ERROR(Admit(header.caller()));
  ASSIGN_OR_RETURN(IncomingPush push, CheckPush(header));
  if (push.step() > 0) SkipTo(push.rank(), push.previous_step(), /*next_follows=*/true);
  RETURN_IF_ERROR(ledger_.Admit(push.rank(), push.previous_step(), push.step(), push.joint()));
  return push;
}

absl::Status LocalShard::Judge(const IncomingPush& push, absl::Status verdict) {
  if (!verdict.ok() && push.step() > 0) ledger_.Refuse(push.rank(), verdict);
  return verdict;
}

absl::Status LocalShard::ReceivePush(IncomingPush& push, std::string_view bytes) {
  return Judge(push, push.Receive(bytes));
}

absl::Status LocalShard::Apply(const IncomingPush& push) {
  try {
    RETURN_IF_ERROR(tables_.Apply(push));
  } catch (const std::bad_alloc&) {
    // A part of the push may have been applied.
    membership_.Fail(OutOfMemory());
    return OutOfMemory();
  }
  checkpoints_.CompactIfDue();
  if (push.joint() && stop_requested_ && stop_step_ == 0) stop_step_ = push.step();
  if (push.step() == 0) return absl::OkStatus();
  ++updates_;
  for (const IncomingPush::Part& part : push.parts()) updated_rows_ += part.count;
  return absl::OkStatus();
}

absl::Status LocalShard::ApplyPush(const IncomingPush& push) {
  const auto apply = [&] {
    if (!push.joint()) return Apply(push);
    return joint_step_.Join(push, [&](const IncomingPush& sum) { return Apply(sum); });
  };
  // Values are not a step, and storing them again changes nothing.
  if (push.step() == 0) return apply();
  return Judge(
      push, ledger_.ApplyOnce(push.rank(), push.previous_step(), push.step(), apply, push.joint()));
}

absl::Status LocalShard::Push(const proto::PushHeader& header, const Buffer& payload) {
  ASSIGN_OR_RETURN(IncomingPush push, AdmitPush(header));
  RETURN_IF_ERROR(Judge(push, push.Adopt(payload)));
  return ApplyPush(push);
}

absl::StatusOr<proto::AwaitOthersResponse> LocalShard::AwaitOthers(
    const proto::AwaitOthersRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  const int rank = request.caller().rank();
  if (ledger_.NoteRests(rank, request.rests())) {
    proto::Note note = NewNote(absl::StrCat("rests ", rank));
    note.mutable_rests()->set_rank(rank);
    note.mutable_rests()->set_count(request.rests());
    RETURN_IF_ERROR(journal_.Write(note));
  }
  ASSIGN_OR_RETURN(const int64_t step, ledger_.AwaitOthers(rank, request.step()));
  proto::AwaitOthersResponse response;
  response.set_step(step);
  return response;
}

absl::StatusOr<proto::GraphSummary> LocalShard::OpenGraph(const proto::OpenGraphRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  ASSIGN_OR_RETURN(proto::GraphSummary summary, graph_.Open(request.spec()));
  proto::Note note = NewNote("graph");
  *note.mutable_graph() = request.spec();
  RETURN_IF_ERROR(journal_.Write(note));
  return summary;
}

absl::StatusOr<proto::GraphAnswer> LocalShard::QueryGraph(const proto::QueryGraphRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return graph_.Query(request.query());
}

absl::StatusOr<proto::AllGatherResponse> LocalShard::AllGather(
    const proto::AllGatherRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return rendezvous_.Meet(request);
}

absl::StatusOr<proto::BeginSaveResponse> LocalShard::BeginSave(
    const proto::BeginSaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return save_barrier_.Begin(request);
}

absl::Status LocalShard::EndSave(const proto::EndSaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  save_barrier_.End(request);
  return absl::OkStatus();
}

absl::StatusOr<proto::HoldResponse> LocalShard::Hold(const proto::HoldRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.Hold(request);
}

absl::Status LocalShard::Save(const proto::SaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.Save(request);
}

absl::StatusOr<proto::SaveResponse> LocalShard::AwaitSave(const proto::AwaitSaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.AwaitSave(request);
}

absl::Status LocalShard::ConfirmSave(const proto::ConfirmSaveRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.ConfirmSave(request);
}

absl::StatusOr<proto::LoadResponse> LocalShard::Load(const proto::LoadRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.Load(request);
}

absl::Status LocalShard::Commit(const proto::CommitRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return checkpoints_.Commit(request);
}

}  // namespace shardline
