// The part of c10d that sums need. Each front supplies it from its own PyTorch.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "cluster/sockets.h"
#include "ops/kernels/view.h"
#include "worker/collectives/collectives.h"

namespace shardline {

// Its functions throw if the library fails.
class ProcessGroup {
 public:
  // Waits for up to the time given, and returns whether the work has ended. On a GPU it is the
  // current stream that waits instead.
  using Work = std::function<bool(std::chrono::milliseconds)>;

  virtual ~ProcessGroup() = default;

  virtual Work AllReduce(const View& values) = 0;
  // `all` has a row for each rank.
  virtual Work AllGather(const View& own, const View& all) = 0;
  // Unlike an orderly shutdown, this needs no peer, and it ends a kernel that is waiting for one.
  virtual void Abort() = 0;
};

// Those of one trainer. Its functions may wait for the other trainers, on any thread, and throw.
class ProcessGroups {
 public:
  struct Member {
    int rank = 0;
    int size = 1;
    // Where the other trainers can reach this one.
    std::string address;
    std::chrono::milliseconds timeout{};
  };

  virtual ~ProcessGroups() = default;

  // The same for the trainer's GPU in every process, whichever number it has there. Empty if it has
  // no GPU, or no back end for one.
  virtual std::string IdentifyGpu() = 0;
  // Comes before the two below. It serves the store on `listener`, unless that is -1.
  virtual void OpenStore(const std::string& host, int port, int listener,
                         std::chrono::milliseconds timeout) = 0;
  // `name` tells the group from others in the store.
  virtual std::shared_ptr<ProcessGroup> ConnectHosts(const std::string& name,
                                                     const Member& self) = 0;
  virtual std::shared_ptr<ProcessGroup> ConnectGpus(const Member& self) = 0;
};

// Every trainer calls this, for sums of `bytes`: by NCCL if each has a GPU to itself, and otherwise
// in shared memory or by Gloo. The result may be null if there is only one trainer. `job` and
// `device` must outlive it.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectCollectives(
    Job& job, Device& device, const std::shared_ptr<ProcessGroups>& groups, size_t bytes);

// Its parts. Gathers between GPUs go through `on_host`.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectThroughGloo(
    Job& job, const std::shared_ptr<ProcessGroups>& groups, const ProcessGroups::Member& self,
    Buffer buffer);
absl::StatusOr<std::unique_ptr<Collectives>> ConnectBetweenGpus(
    Job& job, const std::shared_ptr<ProcessGroups>& groups, const ProcessGroups::Member& self,
    Device& device, size_t bytes, std::unique_ptr<Collectives> on_host);

// A vector of `count` values, from the `first` in `buffer`.
template <typename T>
View ViewOf(const Buffer& buffer, size_t first, size_t count) {
  return View::Of(buffer.As<T>(first * sizeof(T), count), std::make_shared<Buffer>(buffer));
}

}  // namespace shardline
