#pragma once

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server.h"
#include "server/async_service.h"
#include "server/coordination/coordinator.h"

namespace shardline {

// Serves a coordinator's or a pserver's calls on threads of its own, until the job has ended. Its
// destructor waits for that.
class JobServer {
 public:
  JobServer() = default;
  ~JobServer();

  // These come before Listen. The second service must outlive this object.
  void Add(std::unique_ptr<AsyncService> service) { async_services_.push_back(std::move(service)); }
  void Add(grpc::Service& service) { services_.push_back(&service); }
  // Listens at `called_at`, or on that port of the cluster's `listen_host`. Port 0 takes any free
  // one. `cluster` must have the credentials for serving.
  absl::Status Listen(const Cluster& cluster, const std::string& called_at);
  // Watches over the trainers of `coordinator`, which must outlive this object. `on_end` hears how
  // the job has ended, before they do.
  void Start(Coordinator& coordinator, std::function<void(const absl::Status&)> on_end = {});

  // Gives the calls in progress a moment to end, and takes no more.
  void Stop();
  // For the health checks of a scheduler.
  void SetReady(bool ready);
  // Where it listens.
  const std::string& endpoint() const { return endpoint_; }
  // How the job has ended, once the trainers have left. Needs Start.
  const std::shared_future<absl::Status>& outcome() const { return outcome_; }

 private:
  std::vector<std::unique_ptr<AsyncService>> async_services_;
  std::vector<grpc::Service*> services_;
  std::unique_ptr<grpc::Server> server_;
  std::string endpoint_;
  std::shared_future<absl::Status> outcome_;
};

}  // namespace shardline
