#include "ops/torch/kernels.h"

#include <utility>

namespace shardline::ops {
namespace {

struct Gpu {
  std::optional<c10::DeviceType> type;
  std::unique_ptr<const Kernels> kernels;
};

Gpu& LinkedGpu() {
  static Gpu gpu;
  return gpu;
}

const Kernels& KernelsFor(const char* operation, at::TensorList tensors) {
  const at::Device device = tensors[0].device();
  CheckOneDevice(operation, tensors);
  if (device.is_cpu()) return CpuKernels();
  TORCH_CHECK(device.type() == GpuType(), operation, ": this build has no kernels for ", device);
  return *LinkedGpu().kernels;
}

}  // namespace

Segments SegmentTensors::View(int64_t channels) const {
  const auto view = [](const at::Tensor& vector) {
    return std::span(vector.const_data_ptr<int64_t>(), vector.numel());
  };
  return {view(offsets), view(sources), channels};
}

void RegisterGpuKernels(c10::DeviceType type, std::unique_ptr<const Kernels> kernels) {
  LinkedGpu() = {type, std::move(kernels)};
}

std::optional<c10::DeviceType> GpuType() { return LinkedGpu().type; }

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
