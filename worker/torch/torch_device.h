#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "worker/client/job.h"
#include "worker/collectives/device.h"

namespace shardline {

// Fails unless it is the CPU, or a GPU that this build can use.
absl::Status CheckUsable(c10::Device device, std::string_view what);

// With LibTorch's allocators, threads and current stream. `job` must outlive the result.
std::unique_ptr<Device> MakeDevice(Job& job, c10::Device device);

}  // namespace shardline
