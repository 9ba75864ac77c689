// The simulated GPUs' memory. It is mapped twice. Tensors hold addresses in a mapping that is shut
// unless our kernels are at work, so that host code which reads a GPU's tensor crashes, as it
// would.
#pragma once

#include <ATen/core/Tensor.h>

namespace shardline::simulated_gpu {

inline constexpr c10::DeviceType kType = c10::kPrivateUse1;

// Allocates on the current device. Fresh memory of either kind is full of NaN.
c10::Allocator* DeviceAllocator();
c10::Allocator* PinnedAllocator();
bool IsPinned(const void* address);

void SetOpen(bool open);

// A tensor on the CPU with the very memory of `tensor`.
at::Tensor HostView(const at::Tensor& tensor);

// A copy to or from pinned memory that need not block is only queued.
void Copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking);

// While it lives, the thread is in one operator, whose copies are only the simulation's.
class Launch {
 public:
  Launch();
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
};

}  // namespace shardline::simulated_gpu
