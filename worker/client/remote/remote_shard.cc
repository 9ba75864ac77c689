#include "worker/client/remote/remote_shard.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "common/status.h"
#include "worker/client/remote/route.h"
#include "worker/client/remote/row_client.h"

namespace shardline::internal {
namespace {

using Stub = Route::Stub;

class RemoteShard final : public Shard,
                          Coordination,
                          TableService,
                          GraphService,
                          CheckpointService {
 public:
  // `previous` leads to the pserver whose whereabouts this one knows, if there is one.
  RemoteShard(std::shared_ptr<Route> route, std::shared_ptr<Route> previous, const Cluster& cluster,
              const std::stop_token& interrupt)
      : timeouts_(cluster.timeouts),
        route_(std::move(route)),
        previous_(std::move(previous)),
        connection_(route_->connection()),
        rows_(
            connection_, [this] { return route_->channel(); }, cluster),
        on_interrupt_(interrupt, [this] { connection_.GiveUp(Interruption()); }) {}
  ~RemoteShard() override { connection_.Close(); }

  Coordination& coordination() override { return *this; }
  TableService& rows() override { return *this; }
  GraphService& graph() override { return *this; }
  CheckpointService& checkpoints() override { return *this; }

  absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) override {
    ASSIGN_OR_RETURN(proto::JoinResponse response,
                     Unary(&Stub::Join, request,
                           {"a first contact", timeouts_.start, "SHARDLINE_START_TIMEOUT"}));
    if (response.occupant() != 0 || joined_) return response;
    const absl::Duration theirs = absl::Milliseconds(response.heartbeat_timeout_ms());
    Connection::Wait wait = Prompt("a heartbeat");
    // Only sending anew shows that the other end has dropped a connection.
    wait.each_try = timeouts_.heartbeat;
    connection_.StartHeartbeats(HeartbeatInterval(std::min(timeouts_.heartbeat, theirs)), wait,
                                std::bind_front(&RemoteShard::Beat, this, request.caller()));
    joined_ = true;
    return response;
  }

  absl::Status Leave(const proto::LeaveRequest& request) override {
    if (!joined_) return absl::OkStatus();
    connection_.Close();
    Connection::Wait wait = Prompt("a farewell");
    // A failing trainer has usually waited already, and this pserver may be what it waited for.
    const bool failing = request.outcome().code() != 0;
    wait.limit = std::min(wait.limit, absl::Seconds(failing ? 1 : 30));
    return route_->farewell().Call(wait, [&](grpc::ClientContext& context) {
      proto::HeartbeatResponse news;
      grpc::Status status = route_->stub()->Leave(&context, request, &news);
      Hear(news);
      return status;
    });
  }

  void NoteAcknowledged(int64_t step) override { acknowledged_step_ = step; }

  absl::StatusOr<proto::ShardStatus> Report() override {
    return Unary(&Stub::Report, proto::ReportRequest(), Prompt("a request for its status"));
  }

  absl::StatusOr<bool> StopRequested(const proto::Caller&) override {
    RETURN_IF_ERROR(connection_.failure());
    return stop_requested_.load();
  }

  int64_t stop_step() const override { return rows_.stop_step(); }

  absl::Status RequestStop(const proto::Caller& caller) override {
    return Unary(&Stub::RequestStop, caller, Progress("a request to stop")).status();
  }

  absl::StatusOr<proto::OpenTableResponse> OpenTable(
      const proto::OpenTableRequest& request) override {
    return Unary(&Stub::OpenTable, request, Progress("a request to open a table"));
  }

  absl::StatusOr<proto::ScanResponse> Scan(const proto::ScanRequest& request) override {
    return Unary(&Stub::Scan, request, Progress("a scan of a table"));
  }

  absl::Status Pull(proto::PullRequest request, size_t bytes, Sink sink) override {
    return rows_.Pull(Progress("a pull"), std::move(request), bytes, sink);
  }

  Buffer Lend(size_t bytes) override { return rows_.Lend(bytes); }

  absl::Status Push(const proto::PushHeader& header, const Buffer& payload) override {
    return rows_.Push(Progress("a push"), header, payload);
  }

  absl::StatusOr<proto::AwaitOthersResponse> AwaitOthers(
      const proto::AwaitOthersRequest& request) override {
    return Unary(&Stub::AwaitOthers, request, Progress("a wait for the other trainers"));
  }

  absl::StatusOr<proto::GraphSummary> OpenGraph(const proto::OpenGraphRequest& request) override {
    return Unary(&Stub::OpenGraph, request, Progress("a request to read the graph"));
  }

  absl::StatusOr<proto::GraphAnswer> QueryGraph(const proto::QueryGraphRequest& request) override {
    return Unary(&Stub::QueryGraph, request, Progress("a query of the graph"));
  }

  absl::StatusOr<proto::AllGatherResponse> AllGather(
      const proto::AllGatherRequest& request) override {
    return Unary(&Stub::AllGather, request, Progress(request.purpose()));
  }

  absl::StatusOr<proto::StallResponse> ReportStall(const proto::Caller& caller) override {
    return Unary(&Stub::ReportStall, caller, Progress("the news of a wait for the other trainers"));
  }
  absl::StatusOr<proto::BeginSaveResponse> BeginSave(
      const proto::BeginSaveRequest& request) override {
    return Unary(&Stub::BeginSave, request, Progress("a wait for the others to save"));
  }

  absl::Status EndSave(const proto::EndSaveRequest& request) override {
    return Unary(&Stub::EndSave, request, Progress("the end of a save")).status();
  }

  absl::StatusOr<proto::HoldResponse> Hold(const proto::HoldRequest& request) override {
    return Unary(&Stub::Hold, request, Progress("a request to hold pushes"));
  }

  absl::Status Save(const proto::SaveRequest& request) override {
    return Unary(&Stub::Save, request, Progress("a request to save")).status();
  }

  absl::StatusOr<proto::SaveResponse> AwaitSave(const proto::AwaitSaveRequest& request) override {
    return Unary(&Stub::AwaitSave, request, Progress("a wait for its part of a checkpoint"));
  }

  absl::Status ConfirmSave(const proto::ConfirmSaveRequest& request) override {
    return Unary(&Stub::ConfirmSave, request, Progress("the news of a checkpoint")).status();
  }

  absl::StatusOr<proto::LoadResponse> Load(const proto::LoadRequest& request) override {
    return Unary(&Stub::Load, request, Progress("a request to load"));
  }

  absl::Status Commit(const proto::CommitRequest& request) override {
    return Unary(&Stub::Commit, request, Progress("a request to commit")).status();
  }

 private:
  grpc::Status Beat(proto::Caller caller, grpc::ClientContext& context) {
    caller.set_acknowledged_step(acknowledged_step_);
    proto::HeartbeatResponse news;
    grpc::Status status = route_->stub()->Heartbeat(&context, caller, &news);
    Hear(news);
    return status;
  }

  void Hear(const proto::HeartbeatResponse& news) {
    if (news.stop_requested()) stop_requested_ = true;
    if (previous_ != nullptr) previous_->Follow(news.previous());
  }

  // For a call that a live pserver answers at once.
  Connection::Wait Prompt(std::string_view what) const {
    return {what, timeouts_.absence(), timeouts_.absence_variable()};
  }

  // A pserver that is itself waiting knows for whom, so it gets time to give up first and say so.
  Connection::Wait Progress(std::string_view what) const {
    return {what, timeouts_.progress + timeouts_.heartbeat, "SHARDLINE_PROGRESS_TIMEOUT"};
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const Request& request, const Connection::Wait& wait) {
    Response response;
    RETURN_IF_ERROR(connection_.Call(wait, [&](grpc::ClientContext& context) {
      return (*route_->stub().*method)(&context, request, &response);
    }));
    return response;
  }

  const Timeouts timeouts_;
  bool joined_ = false;
  std::atomic<int64_t> acknowledged_step_ = 0;
  std::atomic<bool> stop_requested_ = false;
  const std::shared_ptr<Route> route_;
  const std::shared_ptr<Route> previous_;
  Connection& connection_;
  RowClient rows_;
  std::stop_callback<std::function<void()>> on_interrupt_;
};

}  // namespace

std::unique_ptr<Shard> MakeRemoteShard(std::string_view name, const std::string& endpoint,
                                       const Cluster& cluster, const std::stop_token& interrupt) {
  return std::make_unique<RemoteShard>(
      std::make_shared<Route>(std::string(name), endpoint, cluster), nullptr, cluster, interrupt);
}

std::vector<std::unique_ptr<Shard>> MakeRemoteShards(const Cluster& cluster,
                                                     const std::stop_token& interrupt) {
  std::vector<std::unique_ptr<Shard>> shards;
  std::vector<std::shared_ptr<Route>> routes;
  routes.reserve(cluster.pservers.size());
  for (const std::string& endpoint : cluster.pservers) {
    routes.push_back(
        std::make_shared<Route>(absl::StrCat("pserver ", routes.size()), endpoint, cluster));
  }
  for (size_t i = 0; i < routes.size(); ++i) {
    const std::shared_ptr<Route>& previous = routes[(i + routes.size() - 1) % routes.size()];
    shards.push_back(std::make_unique<RemoteShard>(routes[i], previous, cluster, interrupt));
  }
  if (shards.empty() && !cluster.rendezvous.empty()) {
    shards.push_back(MakeRemoteShard("trainer 0", cluster.rendezvous, cluster, interrupt));
  }
  return shards;
}

}  // namespace shardline::internal
