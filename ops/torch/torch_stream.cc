// Has the CUDA kernels use LibTorch's current stream and its allocator.

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <vector>

#include "common/mutex.h"
#include "ops/torch/kernels.h"

namespace shardline::ops {
namespace {

// Kernel maps are built when a layer first needs them and are then shared, out of the sight of a
// program that uses several streams. So this does for them what the program does for its tensors:
// it orders the streams, and tells the allocator which have used the memory. With one stream on a
// device it does nothing. Thread-safe.
class StreamOrder {
 public:
  // Call before work is put on `stream`. The work will follow all that came before on that device.
  void Enter(c10::Stream stream) {
    MutexLock lock(mutex_);
    std::vector<c10::Stream>& used = streams_[stream.device_index()];
    if (!used.empty()) {
      if (used.back() == stream) return;
      c10::Event earlier(stream.device_type());
      earlier.record(used.back());
      earlier.block(stream);
      std::erase(used, stream);
    }
    used.push_back(stream);
  }

  // Call before `memory` is freed.
  void Release(const at::Tensor& memory) {
    MutexLock lock(mutex_);
    const std::vector<c10::Stream>& used = streams_[memory.device().index()];
    if (used.size() < 2) return;
    const c10::impl::VirtualGuardImpl device(memory.device().type());
    for (const c10::Stream& stream : used)
      device.recordDataPtrOnStream(memory.storage().data_ptr(), stream);
  }

 private:
  Mutex mutex_;
  // By device, all that have been entered, with the latest last.
  std::map<c10::DeviceIndex, std::vector<c10::Stream>> streams_ ABSL_GUARDED_BY(mutex_);
};

class TorchStream : public cuda::Stream {
 public:
  TorchStream(c10::DeviceType type, void* (*current)()) : type_(type), current_(current) {}

  void* handle() const override {
    order_->Enter(c10::impl::VirtualGuardImpl(type_).getStream(device()));
    return current_();
  }

 private:
  at::Device device() const { return c10::impl::VirtualGuardImpl(type_).getDevice(); }

  std::shared_ptr<void> AllocateBytes(size_t bytes) const override {
    const at::Tensor owner =
        at::empty({static_cast<int64_t>(bytes)}, at::device(device()).dtype(at::kByte));
    return {owner.data_ptr(), [owner, order = order_](void*) { order->Release(owner); }};
  }

  c10::DeviceType type_;
  void* (*current_)();
  std::shared_ptr<StreamOrder> order_ = std::make_shared<StreamOrder>();
};

}  // namespace

Gpus::Gpus(c10::DeviceType type, const CudaLibrary& library, void* (*current_stream)())
    : type(type),
      library(library),
      stream(std::make_unique<TorchStream>(type, current_stream)),
      kernels(library.kernels(*stream)) {}

}  // namespace shardline::ops
