#include "ops/torch/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "common/status.h"

namespace shardline::ops {
namespace {

// In the order of Element.
constexpr std::array kTypes = {at::kBool,  at::kByte,   at::kInt,  at::kLong,
                               at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};

// Tasks differ in size, so each thread takes the next one instead of a fixed share.
Workers TorchWorkers() {
  const auto run = [](int64_t count, Workers::Task task) {
    std::atomic<int64_t> next = 0;
    at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
      for (int64_t i = next++; i < count; i = next++) task(i);
    });
  };
  return {at::get_num_threads(), run};
}

const Kernels& KernelsFor(const char* operation, at::TensorList tensors) {
  const at::Device device = tensors[0].device();
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.device() == device, operation, ": expected tensors on one device, got ",
                device, " and ", tensor.device());
  }
  if (device.is_cpu()) return CpuKernels();
  TORCH_CHECK(device.type() == GpuType(), operation, ": this build has no kernels for ", device);
  const absl::Status usable = CheckGpu(device.index());
  TORCH_CHECK(usable.ok(), operation, ": ", usable.message());
  return *LinkedGpus()->kernels;
}

}  // namespace

View ViewOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto* const type = std::ranges::find(kTypes, tensor.scalar_type());
  TORCH_CHECK(type != kTypes.end(), "there is no kernel for a ", tensor.toString());
  return {tensor.data_ptr(),
          static_cast<Element>(type - kTypes.begin()),
          {tensor.sizes().begin(), tensor.sizes().end()}};
}

View FloatViewOf(const char* operation, const at::Tensor& tensor) {
  TORCH_CHECK(tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble, operation,
              ": expected float32 or float64, got a ", tensor.toString());
  return ViewOf(tensor);
}

at::Tensor TensorOf(const View& view, at::Device device) {
  return at::from_blob(
      view.data, {view.shape.data(), view.shape.size()}, [owner = view.owner](void*) {},
      at::device(device).dtype(kTypes[static_cast<int>(view.element)]), device);
}

const Kernels& CpuKernels() {
  static const Kernels* const kernels = MakeCpuKernels(TorchWorkers).release();
  return *kernels;
}

[[gnu::weak]] const Gpus* LinkedGpus() { return nullptr; }

std::optional<c10::DeviceType> GpuType() {
  const Gpus* gpus = LinkedGpus();
  return gpus ? std::optional(gpus->type) : std::nullopt;
}

absl::StatusOr<int> CountGpus() {
  const Gpus* gpus = LinkedGpus();
  return gpus ? gpus->library.count() : BadInput("this build has no CUDA support");
}

absl::Status CheckGpu(int index) {
  const Gpus* gpus = LinkedGpus();
  return gpus ? gpus->library.check(index) : CountGpus().status();
}

int64_t FreeGpuBytes(at::Device gpu) {
  const CudaLibrary& library = LinkedGpus()->library;
  const c10::DeviceGuard guard(gpu);
  // A thread that has not used the GPU has no context for it yet.
  library.select(gpu.index());
  return library.free_bytes();
}

OnDevice::OnDevice(const char* operation, at::TensorList tensors)
    : kernels_(&KernelsFor(operation, tensors)), guard_(tensors[0].device()) {}

}  // namespace shardline::ops
