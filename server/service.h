#pragma once

#include <string>

#include "proto/pserver.grpc.pb.h"
#include "server/confinement.h"
#include "server/durability/byte_budget.h"
#include "server/local_shard.h"
#include "server/pserver_options.h"
#include "server/recovery.h"

namespace shardline {

// Stands between gRPC and a shard. It turns away calls that lack the token or name a path outside
// the pserver's own, and bounds the memory that pushes take on their way in.
class ShardService final : public proto::ParameterServer::Service {
 public:
  // A push is collected whole before it is applied. Those that find the push buffer in use are not
  // read, so their trainers wait.
  ShardService(LocalShard& shard, Recovery& recovery, const Cluster& cluster,
               const PserverOptions& options);

  proto::ShardStatus Describe();

 private:
  using Context = grpc::ServerContext;

  grpc::Status Join(Context* context, const proto::JoinRequest* request,
                    proto::JoinResponse* response) override;
  grpc::Status Heartbeat(Context* context, const proto::Caller* request,
                         proto::HeartbeatResponse* response) override;
  grpc::Status RequestStop(Context* context, const proto::Caller* request, proto::Done*) override;
  grpc::Status Leave(Context* context, const proto::LeaveRequest* request, proto::Done*) override;
  grpc::Status Report(Context* context, const proto::ReportRequest*,
                      proto::ShardStatus* response) override;
  grpc::Status OpenTable(Context* context, const proto::OpenTableRequest* request,
                         proto::OpenTableResponse* response) override;
  grpc::Status Pull(Context* context, const proto::PullRequest* request,
                    grpc::ServerWriter<proto::PullChunk>* writer) override;
  grpc::Status Push(Context* context, grpc::ServerReader<proto::PushChunk>* reader,
                    proto::PushResponse* response) override;
  grpc::Status AwaitOthers(Context* context, const proto::AwaitOthersRequest* request,
                           proto::AwaitOthersResponse* response) override;
  grpc::Status OpenGraph(Context* context, const proto::OpenGraphRequest* request,
                         proto::GraphSummary* response) override;
  grpc::Status QueryGraph(Context* context, const proto::QueryGraphRequest* request,
                          proto::GraphAnswer* response) override;
  grpc::Status AllGather(Context* context, const proto::AllGatherRequest* request,
                         proto::AllGatherResponse* response) override;
  grpc::Status BeginSave(Context* context, const proto::BeginSaveRequest* request,
                         proto::BeginSaveResponse* response) override;
  grpc::Status EndSave(Context* context, const proto::EndSaveRequest* request,
                       proto::Done*) override;
  grpc::Status Hold(Context* context, const proto::HoldRequest* request,
                    proto::HoldResponse* response) override;
  grpc::Status Save(Context* context, const proto::SaveRequest* request, proto::Done*) override;
  grpc::Status AwaitSave(Context* context, const proto::AwaitSaveRequest* request,
                         proto::SaveResponse* response) override;
  grpc::Status ConfirmSave(Context* context, const proto::ConfirmSaveRequest* request,
                           proto::Done*) override;
  grpc::Status Load(Context* context, const proto::LoadRequest* request,
                    proto::LoadResponse* response) override;
  grpc::Status Commit(Context* context, const proto::CommitRequest* request, proto::Done*) override;

  // Runs `call` if the caller has the token and the shard is ready.
  grpc::Status Guarded(const Context* context, absl::FunctionRef<absl::Status()> call,
                       bool joining = false);
  absl::Status ReceivePush(grpc::ServerReader<proto::PushChunk>& reader);
  absl::Status CheckPaths(const proto::GraphSpec& spec) const;

  LocalShard& shard_;
  Recovery& recovery_;
  const std::string token_;
  const Confinement confinement_;
  ByteBudget push_budget_;
  const absl::Duration timeout_;
};

}  // namespace shardline
