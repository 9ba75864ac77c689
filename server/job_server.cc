#include "server/job_server.h"

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "grpcpp/health_check_service_interface.h"
#include "rpc/channel.h"

namespace shardline {

// How long the last answers have to reach their trainers before open calls are cancelled.
constexpr std::chrono::seconds kShutdownGrace(2);

JobServer::~JobServer() {
  if (outcome_.valid()) outcome_.wait();
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  // A stream may outlast the shutdown, and uses the server until it has ended.
  rows_.reset();
}

absl::Status JobServer::Listen(const Cluster& cluster, const std::string& called_at,
                               std::unique_ptr<grpc::Service> service,
                               std::unique_ptr<RowServer> rows) {
  const std::string host =
      cluster.listen_host.empty() ? ListeningHostFor(HostOf(called_at)) : cluster.listen_host;
  const std::string endpoint = EndpointOf(host, PortOf(called_at));
  service_ = std::move(service);
  rows_ = std::move(rows);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  int port = 0;
  ListenOn(endpoint, cluster.credentials, cluster.timeouts.heartbeat, builder, &port);
  builder.RegisterService(service_.get());
  if (other_service_ != nullptr) builder.RegisterService(other_service_);
  if (rows_ != nullptr) rows_->AddTo(builder);
  // Keep idle threads rather than start one for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 4 + cluster.trainers);
  server_ = builder.BuildAndStart();
  endpoint_ = EndpointOf(host, port);
  if (server_ != nullptr && rows_ != nullptr) rows_->Start();
  if (server_ != nullptr) return absl::OkStatus();
  return Failure(
      "cannot listen on ", endpoint, ": the port is in use, or the address is not this machine's",
      cluster.credentials.key.empty() ? "" : ", or the TLS key is not the certificate's");
}

void JobServer::Start(Coordinator& coordinator, std::function<void(const absl::Status&)> on_end) {
  outcome_ = std::async(std::launch::async, [this, &coordinator, on_end = std::move(on_end)] {
    absl::Status status = coordinator.AwaitEnd();
    if (on_end) on_end(status);
    coordinator.membership().AwaitDepartures();
    Stop();
    return status;
  });
}

void JobServer::Stop() { server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace); }

void JobServer::SetReady(bool ready) { server_->GetHealthCheckService()->SetServingStatus(ready); }

}  // namespace shardline
