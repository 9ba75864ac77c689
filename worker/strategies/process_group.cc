#include "worker/strategies/process_group.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <string>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "worker/strategies/peer_wait.h"
#include "worker/torch/catching.h"

namespace shardline {
namespace {

using Gloo = c10d::ProcessGroupGloo;
using Backend = c10::intrusive_ptr<c10d::Backend>;
using Store = c10::intrusive_ptr<c10d::Store>;

// Where the other trainers can reach this one.
absl::StatusOr<std::string> OwnAddress(Job& job) {
  const Cluster& cluster = job.cluster();
  if (cluster.alone()) return "127.0.0.1";
  ASSIGN_OR_RETURN(const std::string own,
                   AddressToward(cluster.pservers.empty() ? cluster.meeting : cluster.pservers[0]));
  // The host of that address may take its own name for loopback, where the others cannot reach it.
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   job.client().AllGather("the trainers' addresses", EndpointOf(own, 1)));
  const auto remote = std::ranges::find_if(
      all, [](const std::string& other) { return !other.empty() && !IsLoopback(other); });
  return remote != all.end() && IsLoopback(EndpointOf(own, 1)) ? AddressToward(*remote) : own;
}

// Trainer 0 serves the store, at `listener`, through which Gloo's ends find each other.
Store OpenStore(const Cluster& cluster, const std::string& store, int listener) {
  c10d::TCPStoreOptions meeting{.port = static_cast<uint16_t>(PortOf(store)),
                                .isServer = cluster.index == 0,
                                .timeout = absl::ToChronoMilliseconds(cluster.timeouts.start),
                                .useLibUV = false};
  if (meeting.isServer) meeting.masterListenFd = listener;
  return c10::make_intrusive<c10d::TCPStore>(HostOf(store), meeting);
}

Backend Connect(const Cluster& cluster, const std::string& own_address, const Store& store) {
  const auto options = Gloo::Options::create(CollectiveTimeout(cluster));
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  options->devices = {interface != nullptr && *interface != 0
                          ? Gloo::createDeviceForInterface(interface)
                          : Gloo::createDeviceForHostname(own_address)};
  return c10::make_intrusive<Gloo>(store, cluster.index, cluster.trainers, options);
}

std::vector<at::Tensor> View(const Buffer& buffer, size_t offset, size_t bytes,
                             at::ScalarType type) {
  const auto count = static_cast<int64_t>(bytes / c10::elementSize(type));
  return {at::from_blob(buffer.data() + offset, {count}, [buffer](void*) {}, type)};
}

}  // namespace

struct ProcessGroup::State {
  Store store;
  Backend backend;
  std::deque<c10::intrusive_ptr<c10d::Work>> running;
};

ProcessGroup::ProcessGroup(Job& job) : job_(job), state_(std::make_unique<State>()) {}

ProcessGroup::~ProcessGroup() {
  // Gloo cannot cancel, and its destructor would wait for a peer that may never answer.
  if (!state_->running.empty()) std::ignore = state_.release();
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Create(Job& job) {
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(job));
  Listener listener;
  if (job.client().rank() == 0) {
    ASSIGN_OR_RETURN(listener, ListenOnAnyPort(address));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> stores,
                   job.client().AllGather("the start of all-reduce", listener.endpoint));

  // Gloo announces its connections on standard output, which is for results.
  const absl::Cleanup unmute = [state = std::cout.rdstate()] { std::cout.clear(state); };
  std::cout.setstate(std::ios::failbit);
  const auto made = std::make_shared<State>();
  RETURN_IF_ERROR(AwaitPeers(job, [=, cluster = job.cluster()] {
    made->store = OpenStore(cluster, stores[0], listener.descriptor);
    made->backend = Connect(cluster, address, made->store);
  }));
  std::unique_ptr<ProcessGroup> group(new ProcessGroup(job));
  *group->state_ = std::move(*made);
  return group;
}

c10d::Store& ProcessGroup::store() const { return *state_->store; }

void ProcessGroup::StartSum(const Buffer& buffer, size_t offset, size_t bytes) {
  std::vector<at::Tensor> tensors = View(buffer, offset, bytes, at::kFloat);
  if (bytes > 0) state_->running.push_back(state_->backend->allreduce(tensors));
}

void ProcessGroup::StartBroadcast(const Buffer& buffer, size_t offset, size_t bytes, int root) {
  std::vector<at::Tensor> tensors = View(buffer, offset, bytes, at::kByte);
  if (bytes > 0) state_->running.push_back(state_->backend->broadcast(tensors, {.rootRank = root}));
}

void ProcessGroup::StartBarrier() { state_->running.push_back(state_->backend->barrier()); }

absl::Status ProcessGroup::Wait() {
  const auto waiting = job_.network().Run();
  for (auto& running = state_->running; !running.empty(); running.pop_front()) {
    c10d::Work& work = *running.front();
    const auto wait = [&] {
      work.wait(kPeerPoll);
      return absl::OkStatus();
    };
    while (!work.isCompleted()) {
      RETURN_IF_ERROR(job_.client().StopRequested().status());
      // This throws when the time is up, too.
      Catching(wait).IgnoreError();
    }
    if (const absl::Status done = Catching(wait); !done.ok())
      return ExplainCollectiveError(job_, done);
  }
  return absl::OkStatus();
}

}  // namespace shardline
