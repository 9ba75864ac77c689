#include "server/service.h"

#include <algorithm>
#include <new>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/channel.h"
#include "common/status.h"

namespace shardline {
namespace {

template <typename Response>
grpc::Status Reply(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

absl::Status BrokenStream() { return absl::UnavailableError("the stream broke off"); }

}  // namespace

ShardService::ShardService(LocalShard& shard, int64_t push_buffer_bytes, absl::Duration timeout)
    : shard_(shard), push_budget_(push_buffer_bytes), timeout_(timeout) {}

grpc::Status ShardService::Join(Context*, const proto::JoinRequest* request,
                                proto::JoinResponse* response) {
  return Reply(shard_.Join(*request), response);
}

grpc::Status ShardService::Heartbeat(Context*, const proto::Caller* caller,
                                     proto::HeartbeatResponse* response) {
  const absl::StatusOr<bool> stop = shard_.StopRequested(*caller);
  response->set_stop_requested(stop.value_or(false));
  return ToGrpc(stop.status());
}

grpc::Status ShardService::RequestStop(Context*, const proto::Caller* caller, proto::Done*) {
  return ToGrpc(shard_.RequestStop(*caller));
}

grpc::Status ShardService::Leave(Context*, const proto::LeaveRequest* request, proto::Done*) {
  return ToGrpc(shard_.Leave(*request));
}

grpc::Status ShardService::OpenTable(Context*, const proto::OpenTableRequest* request,
                                     proto::OpenTableResponse* response) {
  return Reply(shard_.OpenTable(*request), response);
}

grpc::Status ShardService::Pull(Context*, const proto::PullRequest* request,
                                grpc::ServerWriter<proto::PullChunk>* writer) {
  // Write returns when the chunk is on its way, so a slow reader holds up the next one.
  return ToGrpc(shard_.Pull(*request, [&](const proto::PullChunk& chunk) {
    return writer->Write(chunk) ? absl::OkStatus() : BrokenStream();
  }));
}

grpc::Status ShardService::Push(Context*, grpc::ServerReader<proto::PushChunk>* reader,
                                proto::Done*) {
  return ToGrpc(ReceivePush(*reader));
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

  Buffer payload;
  try {
    payload = Buffer(bytes);
  } catch (const std::bad_alloc&) {
    return Failure("no memory for a push of ", bytes, " bytes");
  }
  char* next = payload.data();
  const char* const end = next + bytes;
  while (true) {
    if (std::cmp_greater(chunk.payload().size(), end - next)) {
      return BadInput("a push has more than the ", bytes, " bytes that its header calls for");
    }
    for (std::string_view slice : chunk.payload().Chunks()) {
      next = std::ranges::copy(slice, next).out;
    }
    RETURN_IF_ERROR(push.Check(payload, next - payload.data()));
    if (next == end) break;
    if (!reader.Read(&chunk)) return BrokenStream();
  }
  // A joint push is about to wait for the others, which need the room.
  if (push.joint()) std::move(release).Invoke();
  return shard_.ApplyPush(push);
}

grpc::Status ShardService::AwaitOthers(Context*, const proto::AwaitOthersRequest* request,
                                       proto::AwaitOthersResponse* response) {
  return Reply(shard_.AwaitOthers(*request), response);
}

grpc::Status ShardService::OpenGraph(Context*, const proto::OpenGraphRequest* request,
                                     proto::GraphSummary* response) {
  return Reply(shard_.OpenGraph(*request), response);
}

grpc::Status ShardService::QueryGraph(Context*, const proto::QueryGraphRequest* request,
                                      proto::GraphAnswer* response) {
  return Reply(shard_.QueryGraph(*request), response);
}

grpc::Status ShardService::AllGather(Context*, const proto::AllGatherRequest* request,
                                     proto::AllGatherResponse* response) {
  return Reply(shard_.AllGather(*request), response);
}

grpc::Status ShardService::Hold(Context*, const proto::HoldRequest* request,
                                proto::HoldResponse* response) {
  return Reply(shard_.Hold(*request), response);
}

grpc::Status ShardService::Save(Context*, const proto::SaveRequest* request,
                                proto::SaveResponse* response) {
  return Reply(shard_.Save(*request), response);
}

grpc::Status ShardService::Load(Context*, const proto::LoadRequest* request,
                                proto::LoadResponse* response) {
  return Reply(shard_.Load(*request), response);
}

grpc::Status ShardService::Commit(Context*, const proto::CommitRequest* request, proto::Done*) {
  return ToGrpc(shard_.Commit(*request));
}

}  // namespace shardline
