#include "server/service.h"

#include <new>
#include <utility>

#include "proto/pserver.grpc.pb.h"
#include "rpc/channel.h"
#include "server/confinement.h"

namespace shardline {
namespace {

using namespace proto;  // NOLINT(google-build-using-namespace): every line names its messages.
using Context = grpc::ServerContext;
using Call = absl::FunctionRef<absl::Status()>;

template <typename Response>
absl::Status Reply(absl::StatusOr<Response> result, Response* response) {
  ASSIGN_OR_RETURN(*response, std::move(result));
  return absl::OkStatus();
}

class CoordinatorService : public ParameterServer::Service {
 public:
  CoordinatorService(Coordinator& coordinator, const Cluster& cluster)
      : coordinator_(coordinator), token_(cluster.credentials.token) {}

 protected:
  virtual absl::Status CheckReady(bool /*joining*/) { return absl::OkStatus(); }
  virtual bool restoring() { return false; }

  // Runs `call` if the caller has the token and the process is ready.
  grpc::Status Guarded(const Context* context, Call call, bool joining = false) {
    absl::Status status = CheckToken(token_, *context);
    if (status.ok()) status = CheckReady(joining);
    try {
      return ToGrpc(status.ok() ? call() : status);
    } catch (const std::bad_alloc&) {
      return ToGrpc(OutOfMemory());
    }
  }

 private:
  grpc::Status Join(Context* context, const JoinRequest* request, JoinResponse* response) override {
    return Guarded(
        context, [&] { return Reply(coordinator_.Join(*request), response); }, /*joining=*/true);
  }
  grpc::Status Heartbeat(Context* context, const Caller* request,
                         HeartbeatResponse* response) override {
    const grpc::Status status = Guarded(context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const bool stop, coordinator_.StopRequested(*request));
      response->set_stop_requested(stop);
      return absl::OkStatus();
    });
    // A pserver that is reading its rows is alive.
    return status.error_code() == grpc::UNAVAILABLE ? grpc::Status::OK : status;
  }
  grpc::Status Report(Context* context, const ReportRequest*, ShardStatus* response) override {
    absl::Status status = CheckToken(token_, *context);
    if (status.ok()) status = Reply(coordinator_.Report(), response);
    response->set_restoring(restoring());
    return ToGrpc(status);
  }
  grpc::Status RequestStop(Context* context, const Caller* request, Done*) override {
    return Guarded(context, [&] { return coordinator_.RequestStop(*request); });
  }
  grpc::Status Leave(Context* context, const LeaveRequest* request, Done*) override {
    return Guarded(context, [&] { return coordinator_.Leave(*request); });
  }
  grpc::Status AllGather(Context* context, const AllGatherRequest* request,
                         AllGatherResponse* response) override {
    return Guarded(context, [&] { return Reply(coordinator_.AllGather(*request), response); });
  }
  grpc::Status ReportStall(Context* context, const Caller* request,
                           StallResponse* response) override {
    return Guarded(context, [&] { return Reply(coordinator_.ReportStall(*request), response); });
  }
  grpc::Status BeginSave(Context* context, const BeginSaveRequest* request,
                         BeginSaveResponse* response) override {
    return Guarded(context, [&] { return Reply(coordinator_.BeginSave(*request), response); });
  }
  grpc::Status EndSave(Context* context, const EndSaveRequest* request, Done*) override {
    return Guarded(context, [&] { return coordinator_.EndSave(*request); });
  }

  Coordinator& coordinator_;
  const std::string token_;
};

class PserverService final : public CoordinatorService {
 public:
  PserverService(LocalShard& shard, Recovery& recovery, const Cluster& cluster,
                 const PserverOptions& options)
      : CoordinatorService(shard, cluster),
        shard_(shard),
        checkpoints_(shard.checkpoints()),
        recovery_(recovery),
        confinement_(options.folder, options.inputs) {}

 private:
  absl::Status CheckReady(bool joining) override { return recovery_.Admit(joining); }
  bool restoring() override { return recovery_.restoring(); }

  template <typename Request>
  grpc::Status ForMember(const Context* context, const Request& request, Call call) {
    return Guarded(context, [&] {
      RETURN_IF_ERROR(shard_.Admit(request.caller()));
      return call();
    });
  }

  grpc::Status OpenTable(Context* context, const OpenTableRequest* request,
                         OpenTableResponse* response) override {
    return Guarded(context, [&] { return Reply(shard_.OpenTable(*request), response); });
  }
  grpc::Status Scan(Context* context, const ScanRequest* request, ScanResponse* response) override {
    return Guarded(context, [&] { return Reply(shard_.Scan(*request), response); });
  }
  grpc::Status AwaitOthers(Context* context, const AwaitOthersRequest* request,
                           AwaitOthersResponse* response) override {
    return Guarded(context, [&] { return Reply(shard_.AwaitOthers(*request), response); });
  }

  grpc::Status OpenGraph(Context* context, const OpenGraphRequest* request,
                         GraphSummary* response) override {
    return Guarded(context, [&] {
      const GraphSpec& spec = request->spec();
      for (const std::string& path : {spec.path() == "demo" ? "" : spec.path(), spec.edges(),
                                      spec.labels(), spec.features()}) {
        if (!path.empty()) RETURN_IF_ERROR(confinement_.CheckRead(path));
      }
      return Reply(shard_.OpenGraph(*request), response);
    });
  }
  grpc::Status QueryGraph(Context* context, const QueryGraphRequest* request,
                          GraphAnswer* response) override {
    return Guarded(context, [&] { return Reply(shard_.QueryGraph(*request), response); });
  }

  grpc::Status Hold(Context* context, const HoldRequest* request, HoldResponse* response) override {
    return ForMember(context, *request,
                     [&] { return Reply(checkpoints_.Hold(*request), response); });
  }
  grpc::Status AwaitSave(Context* context, const AwaitSaveRequest* request,
                         SaveResponse* response) override {
    return ForMember(context, *request,
                     [&] { return Reply(checkpoints_.AwaitSave(*request), response); });
  }
  grpc::Status Save(Context* context, const SaveRequest* request, Done*) override {
    return ForMember(context, *request, [&] {
      absl::Status allowed = confinement_.CheckWrite(request->folder());
      if (allowed.ok()) return checkpoints_.Save(*request);
      // Saving nowhere fails too, and ends the hold on the pushes.
      SaveRequest nowhere = *request;
      nowhere.clear_folder();
      checkpoints_.Save(nowhere).IgnoreError();
      return allowed;
    });
  }
  grpc::Status ConfirmSave(Context* context, const ConfirmSaveRequest* request, Done*) override {
    return ForMember(context, *request, [&] {
      RETURN_IF_ERROR(confinement_.CheckWrite(request->folder()));
      return checkpoints_.ConfirmSave(*request);
    });
  }
  grpc::Status Load(Context* context, const LoadRequest* request, LoadResponse* response) override {
    return ForMember(context, *request, [&] {
      RETURN_IF_ERROR(confinement_.CheckRead(request->folder()));
      return Reply(checkpoints_.Load(*request), response);
    });
  }
  grpc::Status Commit(Context* context, const CommitRequest* request, Done*) override {
    return ForMember(context, *request, [&] {
      RETURN_IF_ERROR(confinement_.CheckRead(request->load().folder()));
      return checkpoints_.Commit(*request);
    });
  }

  LocalShard& shard_;
  CheckpointService& checkpoints_;
  Recovery& recovery_;
  const Confinement confinement_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeCoordinatorService(Coordinator& coordinator,
                                                      const Cluster& cluster) {
  return std::make_unique<CoordinatorService>(coordinator, cluster);
}

std::unique_ptr<grpc::Service> MakePserverService(LocalShard& shard, Recovery& recovery,
                                                  const Cluster& cluster,
                                                  const PserverOptions& options) {
  return std::make_unique<PserverService>(shard, recovery, cluster, options);
}

}  // namespace shardline
