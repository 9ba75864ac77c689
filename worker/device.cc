#include "worker/device.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include "common/log.h"
#include "ops/torch/kernels.h"
#include "worker/catching.h"

namespace shardline {
namespace {

// Fails if there is none.
absl::StatusOr<int> CountGpus() {
  if (!ops::GpuType()) return BadInput("this build has no CUDA support");
  const c10::DeviceIndex count = c10::impl::VirtualGuardImpl(*ops::GpuType()).deviceCount();
  if (count == 0) return BadInput("no GPU was found");
  return count;
}

}  // namespace

absl::Status CheckDevice(std::string_view flag) {
  return flag == "cuda" ? WithContext(CountGpus().status(), "--device cuda") : absl::OkStatus();
}

absl::StatusOr<c10::Device> TakeDevice(std::string_view flag, const Cluster& cluster) {
  if (flag == "cpu") return c10::Device(c10::kCPU);
  RETURN_IF_ERROR(CheckDevice(flag));
  const absl::StatusOr<int> gpus = CountGpus();
  if (!gpus.ok()) {
    LogInfo("computing on the CPU, as ", gpus.status().message());
    return c10::Device(c10::kCPU);
  }
  // A scheduler may show each process only its own GPU, and trainers may share one.
  ASSIGN_OR_RETURN(const int rank, LocalRank(cluster, CurrentEnvironment()));
  const at::Device device(*ops::GpuType(), static_cast<c10::DeviceIndex>(rank % *gpus));
  LogInfo("computing on ", device.str());
  return Catching([&]() -> absl::StatusOr<c10::Device> {
    c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
    return device;
  });
}

absl::Status PlaceModel(Model& model, std::string_view flag, const Cluster& cluster) {
  ASSIGN_OR_RETURN(const c10::Device device, TakeDevice(flag, cluster));
  return Catching([&] {
    model.network().to(device);
    return absl::OkStatus();
  });
}

}  // namespace shardline
