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
  // A call may outlast the shutdown, and uses the server until it has ended.
  async_services_.clear();
}

absl::Status JobServer::Listen(const Cluster& cluster, const std::string& called_at) {
  const std::string host =
      cluster.listen_host.empty() ? ListeningHostFor(HostOf(called_at)) : cluster.listen_host;
  const std::string endpoint = EndpointOf(host, PortOf(called_at));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  int port = 0;
  ListenOn(endpoint, cluster.credentials, cluster.timeouts.heartbeat, WindowBytes(cluster.trainers),
           builder, &port);
  for (grpc::Service* service : services_) builder.RegisterService(service);
  for (const auto& service : async_services_) service->AddTo(builder);
  // Keep idle threads rather than start one for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 5);
  server_ = builder.BuildAndStart();
  endpoint_ = EndpointOf(host, port);
  if (server_ != nullptr) {
    for (const auto& service : async_services_) service->Start();
    return absl::OkStatus();
  }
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
