// Leads from LibTorch's tensors to the kernels of their device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <functional>
#include <memory>
#include <optional>

#include "ops/kernels/cuda_library.h"

namespace shardline::ops {

// These throw. `tensor` is contiguous, and must outlive its view. An undefined one has no data.
View ViewOf(const at::Tensor& tensor);
View FloatViewOf(const char* operation, const at::Tensor& tensor);
// Shares the memory of `view`, which is on `device`.
at::Tensor TensorOf(const View& view, at::Device device);

// With LibTorch's threads.
const Kernels& CpuKernels();

// The GPUs of a back end.
struct Gpus {
  // The kernels use LibTorch's allocator. `current_stream` gives the cudaStream_t that LibTorch is
  // using on the current device.
  Gpus(c10::DeviceType type, const CudaLibrary& library, void* (*current_stream)());

  const c10::DeviceType type;
  const CudaLibrary& library;
  const std::unique_ptr<const cuda::Stream> stream;
  const std::unique_ptr<const Kernels> kernels;
};

// Null, unless the program is linked with a back end, whose definition of this replaces ours.
const Gpus* LinkedGpus();

std::optional<c10::DeviceType> GpuType();
// As CudaLibrary's.
absl::StatusOr<int> CountGpus();
absl::Status CheckGpu(int index);
// `gpu` must be one that passes CheckGpu.
int64_t FreeGpuBytes(at::Device gpu);

// Makes the device of some tensors the current one while it lives, and leads to its kernels.
class OnDevice {
 public:
  // Throws unless all of `tensors` are on one device, which has kernels.
  OnDevice(const char* operation, at::TensorList tensors);

  const Kernels* operator->() const { return kernels_; }
  const Kernels& operator*() const { return *kernels_; }

 private:
  const Kernels* kernels_;
  c10::DeviceGuard guard_;
};

}  // namespace shardline::ops
