#include "worker/torch/backends.h"

#include <algorithm>
#include <future>
#include <set>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/catching.h"
#include "common/log.h"
#include "worker/collectives/peer_wait.h"

namespace shardline {
namespace {

absl::StatusOr<std::string> OwnAddress(Job& job) {
  const Cluster& cluster = job.cluster();
  if (cluster.alone()) return "127.0.0.1";
  ASSIGN_OR_RETURN(
      const std::string own,
      AddressToward(cluster.pservers.empty() ? cluster.rendezvous : cluster.pservers[0]));
  // The host of that address may take its own name for loopback, where the others cannot reach it.
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   job.client().AllGather("the trainers' addresses", EndpointOf(own, 1)));
  const auto remote = std::ranges::find_if(
      all, [](const std::string& other) { return !other.empty() && !IsLoopback(other); });
  return remote != all.end() && IsLoopback(EndpointOf(own, 1)) ? AddressToward(*remote) : own;
}

}  // namespace

[[gnu::weak]] const GpuBackend* LinkedGpuBackend() { return nullptr; }

absl::Status AwaitAside(Job& job, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  RETURN_IF_ERROR(
      AwaitPeers(job, [&] { return done.wait_for(kPeerPoll) == std::future_status::ready; }));
  const absl::Status outcome = Catching([&] {
    done.get();
    return absl::OkStatus();
  });
  return outcome.ok() ? outcome : ExplainCollectiveError(job, outcome);
}

absl::StatusOr<StoreLink> StoreLink::Open(Job& job) {
  const auto link = std::make_shared<StoreLink>();
  ASSIGN_OR_RETURN(link->own_address, OwnAddress(job));
  const bool serves = job.client().rank() == 0;
  ASSIGN_OR_RETURN(const Listener listener,
                   serves ? ListenOnAnyPort(link->own_address) : Listener());
  ASSIGN_OR_RETURN(const std::vector<std::string> stores,
                   job.client().AllGather("the start of all-reduce", listener.endpoint));
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(PortOf(stores[0])),
                                .isServer = serves,
                                .timeout = absl::ToChronoMilliseconds(job.cluster().timeouts.start),
                                .useLibUV = false};
  if (serves) options.masterListenFd = listener.descriptor;
  RETURN_IF_ERROR(AwaitAside(
      job, [=] { link->store = c10::make_intrusive<c10d::TCPStore>(HostOf(stores[0]), options); }));
  return *link;
}

absl::StatusOr<std::unique_ptr<Collectives>> ConnectCollectives(Job& job, Device& device,
                                                                c10::Device where, size_t bytes) {
  const GpuBackend* const backend = where.is_cpu() ? nullptr : LinkedGpuBackend();
  ASSIGN_OR_RETURN(
      const std::vector<std::string> gpus,
      job.client().AllGather("the choice of all-reduce", backend ? backend->identify(where) : ""));
  const std::set distinct(gpus.begin(), gpus.end());
  const bool nccl = distinct.size() == gpus.size() && !distinct.contains("");
  if (backend != nullptr && !nccl)
    LogInfo("NCCL is not used, as not every trainer has a GPU to itself");
  if (!nccl && gpus.size() == 1) return nullptr;

  const size_t host_bytes = nccl ? 0 : bytes;
  ASSIGN_OR_RETURN(std::unique_ptr<Collectives> on_host, ConnectInSharedMemory(job, host_bytes));
  LogInfo("summing gradients ", nccl ? "with NCCL" : on_host ? "in shared memory" : "with Gloo");
  ASSIGN_OR_RETURN(const StoreLink link, nccl || !on_host ? StoreLink::Open(job) : StoreLink());
  if (!on_host) {
    ASSIGN_OR_RETURN(on_host, ConnectGloo(job, link, device.AllocateHost(host_bytes)));
  }
  if (nccl) return ConnectGpus(job, link, where, bytes, std::move(on_host));
  return where.is_cpu() ? std::move(on_host) : ThroughHost(device, std::move(on_host));
}

}  // namespace shardline
