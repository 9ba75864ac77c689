#pragma once

#include <cstdint>

#include "proto/pserver.grpc.pb.h"
#include "server/byte_budget.h"
#include "server/local_shard.h"

namespace shardline {

// Translates between gRPC and a shard, and bounds the memory that pushes take on their way in.
class ShardService final : public proto::ParameterServer::Service {
 public:
  // A push is collected whole before it is applied. Those that find `push_buffer_bytes` in use
  // are not read, so their trainers wait, for up to `timeout`.
  ShardService(LocalShard& shard, int64_t push_buffer_bytes, absl::Duration timeout);

 private:
  using Context = grpc::ServerContext;

  grpc::Status Join(Context*, const proto::JoinRequest* request,
                    proto::JoinResponse* response) override;
  grpc::Status Heartbeat(Context*, const proto::Caller* caller,
                         proto::HeartbeatResponse* response) override;
  grpc::Status RequestStop(Context*, const proto::Caller* caller, proto::Done*) override;
  grpc::Status Leave(Context*, const proto::LeaveRequest* request, proto::Done*) override;
  grpc::Status OpenTable(Context*, const proto::OpenTableRequest* request,
                         proto::OpenTableResponse* response) override;
  grpc::Status Pull(Context*, const proto::PullRequest* request,
                    grpc::ServerWriter<proto::PullChunk>* writer) override;
  grpc::Status Push(Context*, grpc::ServerReader<proto::PushChunk>* reader, proto::Done*) override;
  grpc::Status AwaitOthers(Context*, const proto::AwaitOthersRequest* request,
                           proto::AwaitOthersResponse* response) override;
  grpc::Status OpenGraph(Context*, const proto::OpenGraphRequest* request,
                         proto::GraphSummary* response) override;
  grpc::Status QueryGraph(Context*, const proto::QueryGraphRequest* request,
                          proto::GraphAnswer* response) override;
  grpc::Status AllGather(Context*, const proto::AllGatherRequest* request,
                         proto::AllGatherResponse* response) override;
  grpc::Status Hold(Context*, const proto::HoldRequest* request,
                    proto::HoldResponse* response) override;
  grpc::Status Save(Context*, const proto::SaveRequest* request,
                    proto::SaveResponse* response) override;
  grpc::Status Load(Context*, const proto::LoadRequest* request,
                    proto::LoadResponse* response) override;
  grpc::Status Commit(Context*, const proto::CommitRequest* request, proto::Done*) override;

  absl::Status ReceivePush(grpc::ServerReader<proto::PushChunk>& reader);

  LocalShard& shard_;
  ByteBudget push_budget_;
  const absl::Duration timeout_;
};

}  // namespace shardline
