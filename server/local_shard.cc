#include "server/local_shard.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "server/table/scan.h"

namespace shardline {

namespace {

std::string DescribeLoss(const Cluster& cluster, const ShardSettings& settings) {
  if (!settings.replicated) {
    return "it has been restarted without its rows, which --replicas 2 or --durability log would "
           "have kept";
  }
  return absl::StrCat("both copies of its share are lost: its own, and that on pserver ",
                      (cluster.index + 1) % cluster.pservers.size());
}

}  // namespace

LocalShard::LocalShard(const Cluster& cluster, int threads, const ShardSettings& settings)
    : Coordinator(cluster, DescribeLoss(cluster, settings)),
      place_{index(), count()},
      ledger_(cluster_.trainers, cluster_.timeouts.progress),
      joint_step_(cluster_.trainers, cluster_.timeouts.progress, settings.joint_step_bytes),
      graph_(place_),
      tables_(cluster_.trainers, threads, settings.limit, journal_, cluster_.timeouts.progress),
      checkpoints_(cluster_, place_, tables_, ledger_, journal_),
      commands_(cluster_.trainers) {}

absl::StatusOr<proto::JoinResponse> LocalShard::Join(const proto::JoinRequest& request) {
  RETURN_IF_ERROR(CheckSameJob(request));
  const int rank = request.caller().rank();
  MutexLock lock(members_mutex_);
  RETURN_IF_ERROR(CheckSameRun(request));
  ASSIGN_OR_RETURN(proto::JoinResponse response, Coordinator::Join(request));
  if (response.occupant() != 0) return response;
  commands_[rank] = request.command();
  if (instances_.empty() && !request.instances().empty()) {
    instances_.assign(request.instances().begin(), request.instances().end());
    proto::Note note = NewNote("instances");
    *note.mutable_instances()->mutable_instances() = request.instances();
    outbox().Add(note);
  }
  RETURN_IF_ERROR(NoteMember(request.caller(), /*left=*/false));
  // The old process may have been about to save.
  if (request.replaces() != 0) ledger_.ReleaseIfHeldBy(rank);
  response.set_step(ledger_.applied(rank));
  response.set_begun_step(ledger_.admitted(rank));
  response.set_restored(restored_);
  response.set_idle_since_restart(restored_ && updates_ == 0);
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
  MutexLock lock(members_mutex_);
  RETURN_IF_ERROR(Coordinator::Leave(request));
  if (request.outcome().code() != 0) return absl::OkStatus();
  SkipTo(request.caller().rank(), request.caller().acknowledged_step(), /*next_follows=*/false);
  return NoteMember(request.caller(), /*left=*/true);
}

absl::Status LocalShard::NoteMember(const proto::Caller& caller, bool left) {
  proto::Note note = NewNote(absl::StrCat("member ", caller.rank()));
  *note.mutable_member()->mutable_caller() = caller;
  note.mutable_member()->set_left(left);
  note.mutable_member()->set_command(commands_[caller.rank()]);
  return journal_.Write(note);
}

void LocalShard::RecordSaves(const proto::Note::Saves& saves) {
  proto::Note note = NewNote("saves");
  *note.mutable_saves() = saves;
  outbox().Add(note);
}

absl::Status LocalShard::CheckEra(uint64_t era) {
  if (outbox().Knows(era)) return absl::OkStatus();
  absl::Status stale = StateLost("pserver ", index(),
                                 " has an outdated copy of its share; a replacement needs the "
                                 "present addresses of its neighbours");
  membership_.Fail(stale);
  return stale;
}

void LocalShard::SetPresent(int rank, bool present) {
  Coordinator::SetPresent(rank, present);
  ledger_.SetPresent(rank, present);
  joint_step_.SetPresent(rank, present);
}

absl::Status LocalShard::Admit(const proto::Caller& caller) {
  RETURN_IF_ERROR(Coordinator::Admit(caller));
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
  ASSIGN_OR_RETURN(proto::ShardStatus status, Coordinator::Report());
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
  traffic.set_shared_calls(shared_calls_);
  return status;
}

void LocalShard::DescribeTrainers(proto::ShardStatus& status) {
  Coordinator::DescribeTrainers(status);
  ledger_.Describe(status);
  joint_step_.DescribeWaits(status);
}

void LocalShard::AskTrainersToStop() {
  proto::Note note = NewNote("stop");
  note.mutable_stop_requested();
  outbox().Add(note);
  Coordinator::AskTrainersToStop();
  ledger_.StopWaiting();
}

void LocalShard::Abort(const absl::Status& cause) {
  Coordinator::Abort(cause);
  ledger_.Abort(cause);
  joint_step_.Abort(cause);
  outbox().Abort(cause);
  checkpoints_.StopCompacting();
}

absl::StatusOr<proto::OpenTableResponse> LocalShard::OpenTable(
    const proto::OpenTableRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  ASSIGN_OR_RETURN(const int handle, tables_.Open(request.spec()));
  proto::OpenTableResponse response;
  response.set_table(handle);
  return response;
}

absl::StatusOr<proto::ScanResponse> LocalShard::Scan(const proto::ScanRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  return ScanTable(request, tables(), place_);
}

absl::StatusOr<PullAnswer> LocalShard::BeginPull(const proto::PullRequest& request) {
  RETURN_IF_ERROR(Admit(request.caller()));
  ASSIGN_OR_RETURN(PullAnswer answer, PullAnswer::Create(request, tables(), place_,
                                                         UnbudgetedChunkBytes(cluster_.trainers)));
  ++pulls_;
  for (const proto::PullRequest::Part& part : request.parts()) pulled_rows_ += part.ids_size();
  return answer;
}

absl::Status LocalShard::Pull(proto::PullRequest request, size_t /*bytes*/, Sink sink) {
  ASSIGN_OR_RETURN(PullAnswer answer, BeginPull(request));
  const Buffer piece(answer.room());
  while (!answer.done()) {
    const size_t offset = answer.written();
    ASSIGN_OR_RETURN(const size_t size, answer.Write(piece.data()));
    RETURN_IF_ERROR(sink(offset, {piece.data(), size}));
  }
  return absl::OkStatus();
}

absl::StatusOr<IncomingPush> LocalShard::CheckPush(const proto::PushHeader& header) {
  ASSIGN_OR_RETURN(IncomingPush push, IncomingPush::Create(header, tables(), place_));
  if (std::cmp_greater(push.bytes(), tables_.limit().bytes)) {
    return tables_.limit().Exceeded(absl::StrCat("a push of ", push.bytes() >> 20, " MB"));
  }
  return push;
}

absl::StatusOr<PendingPush> LocalShard::BeginPush(const proto::PushHeader& header) {
  RETURN_IF_ERROR(Admit(header.caller()));
  ASSIGN_OR_RETURN(IncomingPush push, CheckPush(header));
  if (push.step() > 0) SkipTo(push.rank(), push.previous_step(), /*next_follows=*/true);
  const PushLedger::Entry entry{push.rank(), push.previous_step(), push.step(), push.joint()};
  return PendingPush{std::move(push), entry};
}

Poll LocalShard::AdmitPush(const PendingPush& push, const Waiter& waiter) {
  Poll admitted = ledger_.Admit(push.entry, waiter);
  if (admitted != absl::OkStatus() || !push.rows.joint() ||
      push.rows.step() <= ledger_.applied(push.rows.rank()))
    return admitted;
  return joint_step_.AwaitTurn(push.rows, waiter);
}

absl::Status LocalShard::NoteRefusal(const IncomingPush& push, absl::Status verdict) {
  if (!verdict.ok() && push.step() > 0) ledger_.Refuse(push.rank(), verdict);
  return verdict;
}

absl::Status LocalShard::ReceivePush(PendingPush& push, std::string_view bytes) {
  return NoteRefusal(push.rows, push.rows.Receive(bytes));
}

absl::Status LocalShard::AdoptPush(PendingPush& push, const Buffer& payload) {
  return NoteRefusal(push.rows, push.rows.Adopt(payload));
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
  if (push.joint() && stop_requested_ && stop_step_ == 0) {
    proto::Note note = NewNote("stop step");
    note.set_stop_step(push.step());
    outbox().Add(note);
    stop_step_ = push.step();
  }
  if (push.step() == 0) return absl::OkStatus();
  ++updates_;
  for (const IncomingPush::Part& part : push.parts()) updated_rows_ += part.count;
  return absl::OkStatus();
}

Poll LocalShard::ApplyPush(PendingPush& push, const Waiter& waiter) {
  // Values and removals are not a step, and to repeat them changes nothing.
  if (push.rows.step() == 0) return Apply(push.rows);
  const Poll outcome = ledger_.ApplyOnce(push.entry, waiter, [&]() -> Poll {
    if (!push.rows.joint()) return Apply(push.rows);
    if (!std::exchange(push.joined, true)) {
      joint_step_.Add(push.rows, [&](const IncomingPush& sum) { return Apply(sum); });
      push.rows.DropPayload();
    }
    return joint_step_.Outcome(push.rows, waiter);
  });
  return outcome ? NoteRefusal(push.rows, *outcome) : outcome;
}

absl::Status LocalShard::Push(const proto::PushHeader& header, const Buffer& payload) {
  ASSIGN_OR_RETURN(PendingPush push, BeginPush(header));
  RETURN_IF_ERROR(Await(After(cluster_.timeouts.progress),
                        [&](const Waiter& waiter) { return AdmitPush(push, waiter); }));
  RETURN_IF_ERROR(AdoptPush(push, payload));
  return Await(After(cluster_.timeouts.progress),
               [&](const Waiter& waiter) { return ApplyPush(push, waiter); });
}

absl::StatusOr<proto::AwaitOthersResponse> LocalShard::AwaitOthers(
    const proto::AwaitOthersRequest& request) {
  return AwaitResponse<proto::AwaitOthersResponse>(
      std::bind_front(&LocalShard::PollAwaitOthers, this, request));
}

Poll LocalShard::PollAwaitOthers(const proto::AwaitOthersRequest& request,
                                 proto::AwaitOthersResponse& response, const Waiter& waiter) {
  RETURN_IF_ERROR(Admit(request.caller()));
  const int rank = request.caller().rank();
  if (ledger_.NoteDataEnds(rank, request.data_ends())) {
    proto::Note note = NewNote(absl::StrCat("rests ", rank));
    note.mutable_data_ends()->set_rank(rank);
    note.mutable_data_ends()->set_count(request.data_ends());
    RETURN_IF_ERROR(journal_.Write(note));
  }
  int64_t lowest = 0;
  Poll answer = ledger_.AwaitOthers(rank, request.step(), lowest, waiter);
  response.set_step(lowest);
  return answer;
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

}  // namespace shardline
