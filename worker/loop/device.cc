#include "worker/loop/device.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include "common/catching.h"
#include "common/log.h"
#include "ops/torch/kernels.h"

namespace shardline {
namespace {

// A scheduler may show each process only its own GPU, and trainers may share one.
absl::StatusOr<int> ChooseGpu(const Cluster& cluster, int gpus) {
  const Environment environment = CurrentEnvironment();
  ASSIGN_OR_RETURN(const std::optional<int> selected, SelectedGpu(environment, gpus));
  if (selected) return *selected;
  ASSIGN_OR_RETURN(const int local_rank, LocalRank(cluster, environment));
  return local_rank % gpus;
}

}  // namespace

absl::Status CheckDevice(std::string_view flag) {
  if (flag != "cuda") return absl::OkStatus();
  return WithContext(ops::CountGpus().status(), "--device cuda");
}

absl::StatusOr<c10::Device> TakeDevice(std::string_view flag, const Cluster& cluster) {
  if (flag == "cpu") return c10::Device(c10::kCPU);
  const absl::StatusOr<int> gpus = ops::CountGpus();
  ASSIGN_OR_RETURN(const int index, gpus.ok() ? ChooseGpu(cluster, *gpus) : 0);
  if (const absl::Status usable = gpus.ok() ? ops::CheckGpu(index) : gpus.status(); !usable.ok()) {
    if (flag == "cuda") return WithContext(usable, "--device cuda");
    LogInfo("computing on the CPU, as ", usable.message());
    return c10::Device(c10::kCPU);
  }
  const c10::Device gpu(*ops::GpuType(), static_cast<c10::DeviceIndex>(index));
  LogInfo("computing on ", gpu.str());
  return Catching([&]() -> absl::StatusOr<c10::Device> {
    c10::impl::VirtualGuardImpl(gpu.type()).setDevice(gpu);
    return gpu;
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
