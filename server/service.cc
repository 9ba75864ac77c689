#include "server/service.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "rpc/channel.h"

namespace shardline {
namespace {

template <typename Response>
absl::Status Reply(absl::StatusOr<Response> result, Response* response) {
  ASSIGN_OR_RETURN(*response, std::move(result));
  return absl::OkStatus();
}

absl::Status BrokenStream() { return absl::UnavailableError("the stream broke off"); }

}  // namespace

ShardService::ShardService(LocalShard& shard, Recovery& recovery, const Cluster& cluster,
                           const PserverOptions& options)
    : shard_(shard),
      recovery_(recovery),
      token_(cluster.credentials.token),
      confinement_(options.folder, options.inputs),
      push_budget_(options.push_buffer_mb << 20),
      timeout_(cluster.timeouts.progress) {}

proto::ShardStatus ShardService::Describe() {
  proto::ShardStatus status = shard_.Report().value();
  status.set_restoring(recovery_.restoring());
  return status;
}

grpc::Status ShardService::Guarded(const Context* context, absl::FunctionRef<absl::Status()> call,
                                   bool joining) {
  absl::Status status = CheckToken(token_, *context);
  if (status.ok()) status = recovery_.Admit(joining);
  try {
    return ToGrpc(status.ok() ? call() : status);
  } catch (const std::bad_alloc&) {
    return ToGrpc(OutOfMemory());
  }
}

absl::Status ShardService::CheckPaths(const proto::GraphSpec& spec) const {
  for (const std::string& path :
       {spec.path() == "demo" ? "" : spec.path(), spec.edges(), spec.labels(), spec.features()}) {
    if (!path.empty()) RETURN_IF_ERROR(confinement_.CheckRead(path));
  }
  return absl::OkStatus();
}

absl::Status ShardService::ReceivePush(grpc::ServerReader<proto::PushChunk>& reader) {
  proto::PushChunk chunk;
  if (!reader.Read(&chunk)) return BrokenStream();
  // Admission comes first. Were pushes that a checkpoint holds back to take up the budget, they
  // could keep out the ones that it is waiting for.
  ASSIGN_OR_RETURN(IncomingPush push, shard_.AdmitPush(chunk.header()));
  const int64_t bytes = push.bytes();
  if (!push_budget_.Acquire(bytes, After(timeout_))) {
    return Failure("waited ", timeout_, " for room to receive a push (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  absl::Cleanup release = [&] { push_budget_.Release(bytes); };

  while (true) {
    for (std::string_view slice : chunk.payload().Chunks()) {
      RETURN_IF_ERROR(shard_.ReceivePush(push, slice));
    }
    if (push.complete()) break;
    if (!reader.Read(&chunk)) return BrokenStream();
  }
  // A joint push is about to wait for the others, which need the room.
  if (push.joint()) std::move(release).Invoke();
  return shard_.ApplyPush(push);
}

grpc::Status ShardService::Join(Context* context, const proto::JoinRequest* request,
                                proto::JoinResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.Join(*request), response); }, /*joining=*/true);
}

grpc::Status ShardService::Heartbeat(Context* context, const proto::Caller* request,
                                     proto::HeartbeatResponse* response) {
  const grpc::Status status = Guarded(context, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const bool stop, shard_.StopRequested(*request));
    response->set_stop_requested(stop);
    return absl::OkStatus();
  });
  // A pserver that is reading its rows is alive.
  return status.error_code() == grpc::UNAVAILABLE ? grpc::Status::OK : status;
}

grpc::Status ShardService::RequestStop(Context* context, const proto::Caller* request,
                                       proto::Done*) {
  return Guarded(context, [&] { return shard_.RequestStop(*request); });
}

grpc::Status ShardService::Leave(Context* context, const proto::LeaveRequest* request,
                                 proto::Done*) {
  return Guarded(context, [&] { return shard_.Leave(*request); });
}

grpc::Status ShardService::Report(Context* context, const proto::ReportRequest*,
                                  proto::ShardStatus* response) {
  const absl::Status allowed = CheckToken(token_, *context);
  if (allowed.ok()) *response = Describe();
  return ToGrpc(allowed);
}

grpc::Status ShardService::OpenTable(Context* context, const proto::OpenTableRequest* request,
                                     proto::OpenTableResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.OpenTable(*request), response); });
}

grpc::Status ShardService::Pull(Context* context, const proto::PullRequest* request,
                                grpc::ServerWriter<proto::PullChunk>* writer) {
  // Write returns when the chunk is on its way, so a slow reader holds up the next one.
  const auto send = [&](const proto::PullChunk& chunk) {
    return writer->Write(chunk) ? absl::OkStatus() : BrokenStream();
  };
  return Guarded(context, [&] { return shard_.Pull(*request, send); });
}

grpc::Status ShardService::Push(Context* context, grpc::ServerReader<proto::PushChunk>* reader,
                                proto::PushResponse* response) {
  grpc::Status status = Guarded(context, [&] { return ReceivePush(*reader); });
  response->set_stop_step(shard_.stop_step());
  return status;
}

grpc::Status ShardService::AwaitOthers(Context* context, const proto::AwaitOthersRequest* request,
                                       proto::AwaitOthersResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.AwaitOthers(*request), response); });
}

grpc::Status ShardService::OpenGraph(Context* context, const proto::OpenGraphRequest* request,
                                     proto::GraphSummary* response) {
  return Guarded(context, [&] {
    RETURN_IF_ERROR(CheckPaths(request->spec()));
    return Reply(shard_.OpenGraph(*request), response);
  });
}

grpc::Status ShardService::QueryGraph(Context* context, const proto::QueryGraphRequest* request,
                                      proto::GraphAnswer* response) {
  return Guarded(context, [&] { return Reply(shard_.QueryGraph(*request), response); });
}

grpc::Status ShardService::AllGather(Context* context, const proto::AllGatherRequest* request,
                                     proto::AllGatherResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.AllGather(*request), response); });
}

grpc::Status ShardService::BeginSave(Context* context, const proto::BeginSaveRequest* request,
                                     proto::BeginSaveResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.BeginSave(*request), response); });
}

grpc::Status ShardService::EndSave(Context* context, const proto::EndSaveRequest* request,
                                   proto::Done*) {
  return Guarded(context, [&] { return shard_.EndSave(*request); });
}

grpc::Status ShardService::Hold(Context* context, const proto::HoldRequest* request,
                                proto::HoldResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.Hold(*request), response); });
}

grpc::Status ShardService::Save(Context* context, const proto::SaveRequest* request, proto::Done*) {
  return Guarded(context, [&] {
    absl::Status allowed = confinement_.CheckWrite(request->folder());
    if (allowed.ok()) return shard_.Save(*request);
    // Saving nowhere fails too, and ends the hold on the pushes.
    proto::SaveRequest nowhere = *request;
    nowhere.clear_folder();
    shard_.Save(nowhere).IgnoreError();
    return allowed;
  });
}

grpc::Status ShardService::AwaitSave(Context* context, const proto::AwaitSaveRequest* request,
                                     proto::SaveResponse* response) {
  return Guarded(context, [&] { return Reply(shard_.AwaitSave(*request), response); });
}

grpc::Status ShardService::ConfirmSave(Context* context, const proto::ConfirmSaveRequest* request,
                                       proto::Done*) {
  return Guarded(context, [&] {
    RETURN_IF_ERROR(confinement_.CheckWrite(request->folder()));
    return shard_.ConfirmSave(*request);
  });
}

grpc::Status ShardService::Load(Context* context, const proto::LoadRequest* request,
                                proto::LoadResponse* response) {
  return Guarded(context, [&] {
    RETURN_IF_ERROR(confinement_.CheckRead(request->folder()));
    return Reply(shard_.Load(*request), response);
  });
}

grpc::Status ShardService::Commit(Context* context, const proto::CommitRequest* request,
                                  proto::Done*) {
  return Guarded(context, [&] {
    RETURN_IF_ERROR(confinement_.CheckRead(request->load().folder()));
    return shard_.Commit(*request);
  });
}

}  // namespace shardline
