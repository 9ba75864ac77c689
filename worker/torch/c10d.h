// LibTorch's process groups.
#pragma once

#include <c10/core/Device.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/collectives/process_groups.h"

namespace shardline {

// Those of a trainer on `device`.
std::shared_ptr<ProcessGroups> MakeProcessGroups(c10::Device device);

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

}  // namespace shardline
