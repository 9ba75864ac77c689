#include <algorithm>
#include <set>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/log.h"
#include "worker/collectives/peer_wait.h"
#include "worker/collectives/process_groups.h"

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

// Trainer 0 serves the store.
absl::StatusOr<ProcessGroups::Member> MeetAtStore(Job& job,
                                                  const std::shared_ptr<ProcessGroups>& groups) {
  const Cluster& cluster = job.cluster();
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(job));
  const bool serves = cluster.index == 0;
  ASSIGN_OR_RETURN(const Listener listener, serves ? ListenOnAnyPort(address) : Listener());
  ASSIGN_OR_RETURN(const std::vector<std::string> stores,
                   job.client().AllGather("the start of all-reduce", listener.endpoint));
  RETURN_IF_ERROR(
      AwaitAside(job, [=, timeout = absl::ToChronoMilliseconds(cluster.timeouts.start)] {
        groups->OpenStore(HostOf(stores[0]), PortOf(stores[0]), serves ? listener.descriptor : -1,
                          timeout);
      }));
  return ProcessGroups::Member{cluster.index, cluster.trainers, address,
                               CollectiveTimeout(cluster)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectCollectives(
    Job& job, Device& device, const std::shared_ptr<ProcessGroups>& groups, size_t bytes) {
  const std::string gpu = groups->IdentifyGpu();
  ASSIGN_OR_RETURN(const std::vector<std::string> gpus,
                   job.client().AllGather("the choice of all-reduce", gpu));
  const std::set distinct(gpus.begin(), gpus.end());
  const bool nccl = distinct.size() == gpus.size() && !distinct.contains("");
  if (!gpu.empty() && !nccl) LogInfo("NCCL is not used, as not every trainer has a GPU to itself");
  if (!nccl && gpus.size() == 1) return nullptr;

  const size_t host_bytes = nccl ? 0 : bytes;
  ASSIGN_OR_RETURN(std::unique_ptr<Collectives> on_host, ConnectInSharedMemory(job, host_bytes));
  LogInfo("summing gradients ", nccl ? "with NCCL" : on_host ? "in shared memory" : "with Gloo");
  ASSIGN_OR_RETURN(const ProcessGroups::Member self,
                   nccl || !on_host ? MeetAtStore(job, groups) : ProcessGroups::Member());
  if (!on_host) {
    ASSIGN_OR_RETURN(on_host,
                     ConnectThroughGloo(job, groups, self, device.AllocateHost(host_bytes)));
  }
  if (nccl) return ConnectBetweenGpus(job, groups, self, device, bytes, std::move(on_host));
  return device.is_host() ? std::move(on_host) : ThroughHost(device, std::move(on_host));
}

}  // namespace shardline
