#include "ops/torch/kernels.h"

#include <utility>

#include "common/status.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

const Kernels& KernelsFor(const char* operation, at::TensorList tensors) {
  const at::Device device = tensors[0].device();
  CheckOneDevice(operation, tensors);
  if (device.is_cpu()) return CpuKernels();
  TORCH_CHECK(device.type() == GpuType(), operation, ": this build has no kernels for ", device);
  const absl::Status usable = CheckGpu(device.index());
  TORCH_CHECK(usable.ok(), operation, ": ", usable.message());
  return *LinkedGpus()->kernels;
}

}  // namespace

Segments SegmentTensors::View(int64_t channels) const {
  return {Values<int64_t>(offsets), Values<int64_t>(sources), channels};
}

[[gnu::weak]] const Gpus* LinkedGpus() { return nullptr; }

std::optional<c10::DeviceType> GpuType() {
  const Gpus* gpus = LinkedGpus();
  return gpus ? std::optional(gpus->type) : std::nullopt;
}

absl::StatusOr<int> CountGpus() {
  const Gpus* gpus = LinkedGpus();
  return gpus ? gpus->count() : BadInput("this build has no CUDA support");
}

absl::Status CheckGpu(int index) {
  const Gpus* gpus = LinkedGpus();
  return gpus ? gpus->check(index) : CountGpus().status();
}

void CheckOneDevice(const char* operation, at::TensorList tensors) {
  const at::Device device = tensors[0].device();
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.device() == device, operation, ": expected tensors on one device, got ",
                device, " and ", tensor.device());
  }
}

OnDevice::OnDevice(const char* operation, at::TensorList tensors)
    : kernels_(&KernelsFor(operation, tensors)), guard_(tensors[0].device()) {}

}  // namespace shardline::ops
