#include "worker/strategies/process_group.h"

#include <ATen/ops/from_blob.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <future>
#include <iostream>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "common/endpoint.h"
#include "common/sockets.h"
#include "worker/catching.h"

namespace shardline {
namespace {

using Gloo = c10d::ProcessGroupGloo;
using Backend = c10::intrusive_ptr<c10d::Backend>;

// Gloo cannot tell a stopped peer from a slow one, so its waits are cut into pieces of this length,
// between which the job's heartbeats are consulted.
constexpr std::chrono::milliseconds kPoll(100);

// Where the other trainers can reach this one.
absl::StatusOr<std::string> OwnAddress(const Cluster& cluster) {
  if (cluster.alone()) return "127.0.0.1";
  return AddressToward(cluster.pservers.empty() ? cluster.meeting : cluster.pservers[0]);
}

// Trainer 0 serves the store, at `listener`, through which Gloo's ends find each other.
Backend Connect(const Cluster& cluster, const std::string& own_address, const std::string& store,
                int listener) {
  c10d::TCPStoreOptions meeting{.port = static_cast<uint16_t>(PortOf(store)),
                                .isServer = cluster.index == 0,
                                .timeout = absl::ToChronoMilliseconds(cluster.timeouts.start),
                                .useLibUV = false};
  if (meeting.isServer) meeting.masterListenFd = listener;
  // Longer than the job's own wait, whose error says who was late.
  const auto options = Gloo::Options::create(
      absl::ToChronoMilliseconds(cluster.timeouts.progress + cluster.timeouts.heartbeat));
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  options->devices = {interface != nullptr && *interface != 0
                          ? Gloo::createDeviceForInterface(interface)
                          : Gloo::createDeviceForHostname(own_address)};
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::TCPStore>(HostOf(store), meeting),
                                   cluster.index, cluster.trainers, options);
}

// Gloo knows a lost peer only by its socket. The heartbeats will soon have its rank.
absl::Status Explain(Job& job, const absl::Status& error) {
  const Deadline deadline = After(2 * job.cluster().timeouts.heartbeat);
  while (Now() < deadline) {
    RETURN_IF_ERROR(job.client().StopRequested().status());
    std::this_thread::sleep_for(kPoll);
  }
  return WithContext(error, "a collective operation failed");
}

std::vector<at::Tensor> View(const Buffer& buffer, size_t offset, size_t bytes,
                             at::ScalarType type) {
  const auto count = static_cast<int64_t>(bytes / c10::elementSize(type));
  return {at::from_blob(buffer.data() + offset, {count}, [buffer](void*) {}, type)};
}

}  // namespace

struct ProcessGroup::State {
  Backend backend;
  std::deque<c10::intrusive_ptr<c10d::Work>> running;
};

ProcessGroup::ProcessGroup(Job& job) : job_(job), state_(std::make_unique<State>()) {}

ProcessGroup::~ProcessGroup() {
  // Gloo cannot cancel, and its destructor would wait for a peer that may never answer.
  if (!state_->running.empty()) std::ignore = state_.release();
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Create(Job& job) {
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(job.cluster()));
  Listener listener;
  if (job.client().rank() == 0) {
    ASSIGN_OR_RETURN(listener, ListenOnAnyPort(address));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> stores,
                   job.client().AllGather("the start of all-reduce", listener.endpoint));

  // Gloo announces its connections on standard output, which is for results.
  const absl::Cleanup unmute = [state = std::cout.rdstate()] { std::cout.clear(state); };
  std::cout.setstate(std::ios::failbit);
  // On a thread that can be left behind, as this cannot be cancelled either.
  std::packaged_task<Backend()> task(
      [cluster = job.cluster(), address, store = stores[0], listener] {
        return Connect(cluster, address, store, listener.descriptor);
      });
  std::future<Backend> backend = task.get_future();
  std::thread(std::move(task)).detach();
  while (backend.wait_for(kPoll) != std::future_status::ready) {
    RETURN_IF_ERROR(job.client().StopRequested().status());
  }
  std::unique_ptr<ProcessGroup> group(new ProcessGroup(job));
  const absl::Status connected = Catching([&] {
    group->state_->backend = backend.get();
    return absl::OkStatus();
  });
  if (!connected.ok()) return Explain(job, connected);
  return group;
}

void ProcessGroup::StartSum(const Buffer& buffer, size_t offset, size_t bytes) {
  std::vector<at::Tensor> tensors = View(buffer, offset, bytes, at::kFloat);
  if (bytes > 0) state_->running.push_back(state_->backend->allreduce(tensors));
}

void ProcessGroup::StartBroadcast(const Buffer& buffer, size_t offset, size_t bytes, int root) {
  std::vector<at::Tensor> tensors = View(buffer, offset, bytes, at::kByte);
  if (bytes > 0) state_->running.push_back(state_->backend->broadcast(tensors, {.rootRank = root}));
}

absl::Status ProcessGroup::Wait() {
  const auto waiting = job_.network().Run();
  for (auto& running = state_->running; !running.empty(); running.pop_front()) {
    c10d::Work& work = *running.front();
    const auto wait = [&] {
      work.wait(kPoll);
      return absl::OkStatus();
    };
    while (!work.isCompleted()) {
      RETURN_IF_ERROR(job_.client().StopRequested().status());
      // This throws when the time is up, too.
      Catching(wait).IgnoreError();
    }
    if (const absl::Status done = Catching(wait); !done.ok()) return Explain(job_, done);
  }
  return absl::OkStatus();
}

}  // namespace shardline
