// The collectives that c10d supplies.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/collectives/collectives.h"

namespace shardline {

// ModelView::Connect: by NCCL if every trainer has a GPU to itself, and otherwise in shared memory
// or by Gloo. `device` is that of `where`. It and `job` must outlive the result.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectCollectives(Job& job, Device& device,
                                                                c10::Device where, size_t bytes);

// A c10d back end for GPUs.
struct GpuBackend {
  // The same for a GPU in every process, whichever number it has there.
  std::string (*identify)(c10::Device gpu);
  // It may wait for the other ranks.
  c10::intrusive_ptr<c10d::Backend> (*connect)(const c10::intrusive_ptr<c10d::Store>& store,
                                               int rank, int size, c10::Device gpu,
                                               std::chrono::milliseconds timeout);
};

// Null, unless the program is linked with one, whose definition of this replaces ours.
const GpuBackend* LinkedGpuBackend();

// Where c10d's back ends find each other.
struct StoreLink {
  // Every trainer calls this. Trainer 0 serves the store.
  static absl::StatusOr<StoreLink> Open(Job& job);

  c10::intrusive_ptr<c10d::Store> store;
  // Where the other trainers can reach this one.
  std::string own_address;
};

absl::StatusOr<std::unique_ptr<Collectives>> ConnectGloo(Job& job, const StoreLink& link,
                                                         Buffer buffer);
// Gathers go through `on_host`.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectGpus(Job& job, const StoreLink& link,
                                                         c10::Device gpu, size_t bytes,
                                                         std::unique_ptr<Collectives> on_host);

// Runs `work`, which c10d cannot cancel, on a thread that is left behind if the job fails. So it
// must own all that it uses.
absl::Status AwaitAside(Job& job, std::function<void()> work);

}  // namespace shardline
