#include "server/local_shard.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/status.h"
#include "common/table_spec.h"
#include "google/protobuf/util/message_differencer.h"

namespace shardline {
namespace {

ShardPlace PlaceIn(const Cluster& cluster) {
  if (cluster.pservers.empty()) return {};
  return {cluster.index, static_cast<int>(cluster.pservers.size())};
}

}  // namespace

LocalShard::LocalShard(Cluster cluster, int threads)
    : cluster_(std::move(cluster)),
      place_(PlaceIn(cluster_)),
      pool_(threads - 1),
      membership_(cluster_.trainers, cluster_.timeouts),
      rendezvous_(cluster_.trainers, cluster_.timeouts.progress),
      ledger_(cluster_.trainers, cluster_.timeouts.progress),
      joint_step_(cluster_.trainers, cluster_.timeouts.progress),
      graph_(place_) {}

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
  RETURN_IF_ERROR(membership_.Join(request.caller()));
  rendezvous_.SetPresent(request.caller().rank(), true);
  ledger_.SetPresent(request.caller().rank(), true);
  proto::JoinResponse response;
  response.set_step(ledger_.applied(request.caller().rank()));
  response.set_heartbeat_timeout_ms(absl::ToInt64Milliseconds(cluster_.timeouts.heartbeat));
  return response;
}

absl::Status LocalShard::Leave(const proto::LeaveRequest& request) {
  const absl::Status outcome = FromOutcome(request.outcome());
  RETURN_IF_ERROR(membership_.Leave(request.caller(), outcome));
  // After a failure, those who wait for this trainer must hear of it rather than go on.
  if (outcome.ok()) {
    rendezvous_.SetPresent(request.caller().rank(), false);
    ledger_.SetPresent(request.caller().rank(), false);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LocalShard::StopRequested(const proto::Caller& caller) {
  RETURN_IF_ERROR(membership_.Admit(caller));
  return stop_requested_.load();
}

absl::Status LocalShard::RequestStop(const proto::Caller& caller) {
  RETURN_IF_ERROR(membership_.Admit(caller));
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
  return outcome;
}

absl::StatusOr<proto::OpenTableResponse> LocalShard::OpenTable(
    const proto::OpenTableRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  const proto::TableSpec& spec = request.spec();
  RETURN_IF_ERROR(ValidateSpec(spec));

  MutexLock lock(tables_mutex_);
  const auto found = std::ranges::find(tables_, spec.name(),
                                       [](const auto& table) { return table->spec().name(); });
  proto::OpenTableResponse response;
  response.set_table(found - tables_.begin());
  if (found == tables_.end()) {
    tables_.push_back(std::make_shared<SparseTable>(spec));
    return response;
  }
  std::string changes;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&changes);
    if (differencer.Compare((*found)->spec(), spec)) return response;
  }
  std::ranges::replace(changes, '\n', ' ');
  return BadInput("table ", spec.name(), " is already open with other settings: ", changes);
}

TableList LocalShard::tables() {
  MutexLock lock(tables_mutex_);
  return tables_;
}

absl::Status LocalShard::Pull(const proto::PullRequest& request, ChunkSink sink) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  proto::PullChunk chunk;
  absl::Cord rows;
  const auto flush = [&] {
    const int64_t end = chunk.offset() + rows.size();
    chunk.set_rows(std::exchange(rows, {}));
    absl::Status status = sink(chunk);
    chunk.Clear();
    chunk.set_offset(end);
    return status;
  };
  const TableList open = tables();
  for (const proto::PullRequest::Part& part : request.parts()) {
    ASSIGN_OR_RETURN(const auto table, FindTable(open, part.table()));
    std::span<const uint64_t> ids(part.ids().data(), part.ids().size());
    const size_t row_bytes = table->spec().dim() * sizeof(float);
    while (!ids.empty()) {
      const size_t count = std::min(ids.size(), (kChunkBytes - rows.size() - 1) / row_bytes + 1);
      RETURN_IF_ERROR(place_.CheckOwns(ids.first(count)));
      const Buffer buffer(count * row_bytes);
      table->Gather(ids.first(count), reinterpret_cast<float*>(buffer.data()));
      rows.Append(buffer.Share(0, buffer.size()));
      ids = ids.subspan(count);
      if (rows.size() >= kChunkBytes) RETURN_IF_ERROR(flush());
    }
  }
  return rows.empty() ? absl::OkStatus() : flush();
}

absl::StatusOr<IncomingPush> LocalShard::AdmitPush(const proto::PushHeader& header) {
  RETURN_IF_ERROR(membership_.Admit(header.caller()));
  ASSIGN_OR_RETURN(IncomingPush push, IncomingPush::Create(header, tables(), place_));
  RETURN_IF_ERROR(ledger_.Admit(push.rank(), push.previous_step(), push.step()));
  return push;
}

absl::Status LocalShard::ApplyPush(const IncomingPush& push) {
  const auto apply = [&] {
    if (push.joint()) return joint_step_.Join(push, pool_);
    push.Apply(pool_);
    return absl::OkStatus();
  };
  // Values are not a step, and storing them again changes nothing.
  if (push.step() == 0) return apply();
  return ledger_.ApplyOnce(push.rank(), push.previous_step(), push.step(), apply);
}

absl::Status LocalShard::Push(const proto::PushHeader& header, const Buffer& payload) {
  ASSIGN_OR_RETURN(IncomingPush push, AdmitPush(header));
  RETURN_IF_ERROR(push.Check(payload, payload.size()));
  return ApplyPush(push);
}

absl::StatusOr<proto::AwaitOthersResponse> LocalShard::AwaitOthers(
    const proto::AwaitOthersRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  ASSIGN_OR_RETURN(const int64_t step,
                   ledger_.AwaitOthers(request.caller().rank(), request.step()));
  proto::AwaitOthersResponse response;
  response.set_step(step);
  return response;
}

absl::StatusOr<proto::GraphSummary> LocalShard::OpenGraph(const proto::OpenGraphRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  return graph_.Open(request.spec());
}

absl::StatusOr<proto::GraphAnswer> LocalShard::QueryGraph(const proto::QueryGraphRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  return graph_.Query(request.query());
}

absl::StatusOr<proto::AllGatherResponse> LocalShard::AllGather(
    const proto::AllGatherRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  return rendezvous_.Meet(request);
}

absl::StatusOr<proto::HoldResponse> LocalShard::Hold(const proto::HoldRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  MutexLock lock(checkpoint_mutex_);
  // A repeat that was delayed past its Save must not stop the pushes again.
  if (saved_token_ == request.token()) return BadInput("that checkpoint is already saved");
  const std::vector<int64_t> steps = ledger_.Hold();
  proto::HoldResponse response;
  response.mutable_trainer_steps()->Assign(steps.begin(), steps.end());
  return response;
}

absl::StatusOr<proto::SaveResponse> LocalShard::Save(const proto::SaveRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  MutexLock lock(checkpoint_mutex_);
  if (saved_token_ != request.token()) {
    const absl::Status drained = ledger_.DrainTo(request.trainer_steps());
    saved_ = drained.ok() ? WriteSnapshot(request, tables(), place_) : drained;
    saved_token_ = request.token();
    ledger_.Release();
  }
  return saved_;
}

absl::StatusOr<proto::LoadResponse> LocalShard::Load(const proto::LoadRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  MutexLock lock(checkpoint_mutex_);
  loaded_.reset();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(request.folder()));
  Loaded loaded;
  if (!request.weights_only() && request.tables() == proto::LoadRequest::DENSE) {
    loaded.trainer_steps.assign(cluster_.trainers, checkpoint.step());
  } else if (!request.weights_only()) {
    const auto& steps = checkpoint.manifest().trainer_steps();
    if (steps.size() != cluster_.trainers) {
      return BadInput(request.folder(), " was saved by ", steps.size(), " trainers, not ",
                      cluster_.trainers, "; resume with as many, or warm-start from its weights");
    }
    loaded.trainer_steps.assign(steps.begin(), steps.end());
  }
  ASSIGN_OR_RETURN(loaded.tables, ReadSnapshot(request, checkpoint, tables(), place_));
  proto::LoadResponse response;
  for (const auto& table : loaded.tables) response.set_rows(response.rows() + table->rows());
  loaded_ = std::move(loaded);
  return response;
}

absl::Status LocalShard::Commit(const proto::CommitRequest& request) {
  RETURN_IF_ERROR(membership_.Admit(request.caller()));
  MutexLock lock(checkpoint_mutex_);
  const std::optional<Loaded> loaded = std::exchange(loaded_, std::nullopt);
  if (!loaded || request.discard()) return absl::OkStatus();
  ledger_.Reset(loaded->trainer_steps);
  MutexLock tables_lock(tables_mutex_);
  std::ranges::copy(loaded->tables, tables_.begin());
  return absl::OkStatus();
}

}  // namespace shardline
