#include "server/service.h"

#include <functional>
#include <utility>

#include "server/call_server.h"
#include "server/confinement.h"

namespace shardline {
namespace {

using namespace proto;  // NOLINT(google-build-using-namespace): every line names its messages.
using Service = CallServer::Service;
using enum CallServer::Lane;

template <typename Response>
absl::Status Reply(absl::StatusOr<Response> result, Response& response) {
  ASSIGN_OR_RETURN(response, std::move(result));
  return absl::OkStatus();
}

absl::Status Reply(absl::Status result, Done& /*response*/) { return result; }

// Adds calls that are answered only once the process is ready.
struct Routes {
  absl::Status CheckReady(bool joining = false) const {
    return recovery != nullptr ? recovery->Admit(joining) : absl::OkStatus();
  }

  // For a function of the request, the response and a waiter.
  template <typename Listen, typename Ask>
  void AddWaiting(Listen listen, CallServer::Lane lane, const Ask& ask) const {
    server.Add(
        listen, lane,
        [routes = *this, ask](const auto& request, auto& response, const Waiter& waiter) -> Poll {
          RETURN_IF_ERROR(routes.CheckReady(std::is_same_v<decltype(request), const JoinRequest&>));
          return ask(request, response, waiter);
        });
  }

  // For a function of the request that returns the response.
  template <typename Listen, typename Answer>
  void Add(Listen listen, CallServer::Lane lane, const Answer& answer) const {
    AddWaiting(listen, lane, [answer](const auto& request, auto& response, const Waiter&) {
      return Reply(answer(request), response);
    });
  }

  CallServer& server;
  // Null for a coordinator.
  Recovery* recovery;
};

void AddCoordination(const Routes& routes, Coordinator* coordinator) {
  routes.server.Add(&Service::RequestHeartbeat, kAtOnce,
                    [=](const Caller& caller, HeartbeatResponse& news, const Waiter&) -> Poll {
                      if (routes.recovery != nullptr) routes.recovery->AddNews(news);
                      // A pserver that is reading its rows is alive.
                      if (absl::Status ready = routes.CheckReady(); !ready.ok())
                        return absl::IsUnavailable(ready) ? absl::OkStatus() : ready;
                      ASSIGN_OR_RETURN(const bool stop, coordinator->StopRequested(caller));
                      news.set_stop_requested(stop);
                      return absl::OkStatus();
                    });
  routes.server.Add(
      &Service::RequestReport, kStatus,
      [=](const ReportRequest&, ShardStatus& status, const Waiter&) {
        return Reply(routes.recovery != nullptr ? routes.recovery->Report() : coordinator->Report(),
                     status);
      });
  routes.AddWaiting(&Service::RequestLeave, kCoordination,
                    [=](const LeaveRequest& request, HeartbeatResponse& news, const Waiter&) {
                      absl::Status left = coordinator->Leave(request);
                      if (routes.recovery != nullptr) routes.recovery->AddNews(news);
                      return left;
                    });
  routes.Add(&Service::RequestJoin, kCoordination,
             std::bind_front(&Coordinator::Join, coordinator));
  routes.Add(&Service::RequestRequestStop, kCoordination,
             std::bind_front(&Coordinator::RequestStop, coordinator));
  routes.Add(&Service::RequestReportStall, kCoordination,
             std::bind_front(&Coordinator::ReportStall, coordinator));
  routes.Add(&Service::RequestEndSave, kCoordination,
             std::bind_front(&Coordinator::EndSave, coordinator));
  routes.AddWaiting(&Service::RequestAllGather, kCoordination,
                    std::bind_front(&Coordinator::PollAllGather, coordinator));
  routes.AddWaiting(&Service::RequestBeginSave, kCoordination,
                    std::bind_front(&Coordinator::PollBeginSave, coordinator));
}

void AddRows(const Routes& routes, LocalShard* shard, const Confinement& confinement) {
  routes.Add(&Service::RequestOpenTable, kCoordination,
             std::bind_front(&LocalShard::OpenTable, shard));
  routes.AddWaiting(&Service::RequestAwaitOthers, kCoordination,
                    std::bind_front(&LocalShard::PollAwaitOthers, shard));
  routes.Add(&Service::RequestScan, kReading, std::bind_front(&LocalShard::Scan, shard));
  routes.Add(&Service::RequestQueryGraph, kReading,
             std::bind_front(&LocalShard::QueryGraph, shard));
  routes.Add(&Service::RequestOpenGraph, kReading,
             [=](const OpenGraphRequest& request) -> absl::StatusOr<GraphSummary> {
               const GraphSpec& spec = request.spec();
               for (const std::string& path : {spec.path() == "demo" ? "" : spec.path(),
                                               spec.edges(), spec.labels(), spec.features()}) {
                 if (!path.empty()) RETURN_IF_ERROR(confinement.CheckRead(path));
               }
               return shard->OpenGraph(request);
             });
}

void AddCheckpoints(const Routes& routes, LocalShard* shard, const Confinement& confinement) {
  CheckpointService* const checkpoints = &shard->checkpoints();
  const auto add = [&](auto listen, const auto& answer) {
    routes.AddWaiting(listen, kCheckpoints,
                      [=](const auto& request, auto& response, const Waiter&) -> Poll {
                        RETURN_IF_ERROR(shard->Admit(request.caller()));
                        return Reply(answer(request), response);
                      });
  };
  add(&Service::RequestHold, std::bind_front(&CheckpointService::Hold, checkpoints));
  add(&Service::RequestAwaitSave, std::bind_front(&CheckpointService::AwaitSave, checkpoints));
  add(&Service::RequestSave, [=](const SaveRequest& request) {
    absl::Status allowed = confinement.CheckWrite(request.folder());
    if (allowed.ok()) return checkpoints->Save(request);
    // Saving nowhere fails too, and ends the hold on the pushes.
    SaveRequest nowhere = request;
    nowhere.clear_folder();
    checkpoints->Save(nowhere).IgnoreError();
    return allowed;
  });
  add(&Service::RequestConfirmSave, [=](const ConfirmSaveRequest& request) {
    RETURN_IF_ERROR(confinement.CheckWrite(request.folder()));
    return checkpoints->ConfirmSave(request);
  });
  add(&Service::RequestLoad, [=](const LoadRequest& request) -> absl::StatusOr<LoadResponse> {
    RETURN_IF_ERROR(confinement.CheckRead(request.folder()));
    return checkpoints->Load(request);
  });
  add(&Service::RequestCommit, [=](const CommitRequest& request) {
    RETURN_IF_ERROR(confinement.CheckRead(request.load().folder()));
    return checkpoints->Commit(request);
  });
}

// gRPC would keep a call that nobody listens for waiting.
template <typename... Listen>
void Refuse(CallServer& server, Listen... listen) {
  const auto refuse = [](const auto&, auto&, const Waiter&) {
    return absl::UnimplementedError("it is a coordinator, and has no tables");
  };
  (server.Add(listen, kAtOnce, refuse), ...);
}

}  // namespace

std::unique_ptr<AsyncService> MakeCoordinatorService(Coordinator& coordinator,
                                                     const Cluster& cluster) {
  auto server = std::make_unique<CallServer>(cluster, /*outbox=*/nullptr);
  AddCoordination({*server, /*recovery=*/nullptr}, &coordinator);
  Refuse(*server, &Service::RequestOpenTable, &Service::RequestAwaitOthers, &Service::RequestScan,
         &Service::RequestQueryGraph, &Service::RequestOpenGraph, &Service::RequestHold,
         &Service::RequestAwaitSave, &Service::RequestSave, &Service::RequestConfirmSave,
         &Service::RequestLoad, &Service::RequestCommit);
  return server;
}

std::unique_ptr<AsyncService> MakePserverService(LocalShard& shard, Recovery& recovery,
                                                 const Cluster& cluster,
                                                 const PserverOptions& options) {
  auto server = std::make_unique<CallServer>(cluster, &shard.outbox());
  const Routes routes{*server, &recovery};
  const Confinement confinement(options.folder, options.inputs);
  AddCoordination(routes, &shard);
  AddRows(routes, &shard, confinement);
  AddCheckpoints(routes, &shard, confinement);
  return server;
}

}  // namespace shardline
