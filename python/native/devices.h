// The CPU with PyTorch's threads, and a GPU with its allocator and streams.
#pragma once

#include <memory>
#include <optional>

#include "ops/kernels/cuda_library.h"
#include "python/native/tensors.h"
#include "worker/client/job.h"
#include "worker/collectives/device.h"

namespace shardline::python {

// The kernels of one device. It is never destroyed, as a GPU's memory cannot be freed at exit.
struct DeviceKernels {
  // `library` is a loaded one that leads to PyTorch's OpenMP.
  static DeviceKernels* OfCpu(const std::string& library);
  // `gpu` is a shardline._torch.devices.Gpu, and `library` the file of the CUDA kernels.
  static DeviceKernels* OfGpu(py::handle gpu, int index, const std::string& library);

  // Has this thread's next launches go to `stream`, a cudaStream_t of this GPU.
  void Enter(uintptr_t stream) const;
  ViewOn On(View view) const { return {std::move(view), where}; }
  const Kernels* operator->() const { return kernels.get(); }

  std::unique_ptr<Kernels> kernels;
  DLDevice where{kDLCPU, 0};
  // These are of a GPU.
  const CudaLibrary* cuda = nullptr;
  std::optional<Held> gpu;
  std::unique_ptr<cuda::Stream> stream;
};

// The arguments must outlive the result.
std::unique_ptr<Device> MakeDevice(Job& job, const DeviceKernels& kernels);

}  // namespace shardline::python
