#include "worker/torch/torch_device.h"

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "ops/torch/kernels.h"
#include "worker/collectives/peer_wait.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

class Gpu final : public Device {
 public:
  Gpu(Job& job, at::Device gpu)
      : nothing_(at::empty({0}, gpu)),
        job_(job),
        streams_(gpu.type()),
        side_(streams_.getStreamFromGlobalPool(gpu)),
        event_(gpu.type()) {}

  Buffer Allocate(size_t bytes) override { return Empty(bytes, device()); }
  Buffer AllocateHost(size_t bytes) override {
    return Empty(bytes, at::TensorOptions().pinned_memory(true));
  }

  Buffer ToHost(const Buffer& on_device) override {
    Buffer on_host = AllocateHost(on_device.size());
    CopyAside(AsTensor(on_device, device()), AsTensor(on_host, at::kCPU));
    return on_host;
  }

  Buffer ToDevice(const Buffer& on_host) override {
    Buffer on_device = Allocate(on_host.size());
    CopyAside(AsTensor(on_host, at::kCPU), AsTensor(on_device, device()));
    Order(side_, current());
    return on_device;
  }

  absl::Status Wait() override {
    Order(side_, current());
    event_.record(current());
    RETURN_IF_ERROR(AwaitGpu(job_, [&] { return event_.query(); }));
    in_use_.clear();
    return absl::OkStatus();
  }

 private:
  void Launch(std::span<const CopyTask> pieces, Summary* summaries) override {
    ops::OnDevice("a step", {nothing_})->Copy(pieces, summaries);
  }
  void Launch(std::span<const UpdateTask> pieces) override {
    ops::OnDevice("a step", {nothing_})->Update(pieces);
  }

  at::Device device() const { return nothing_.device(); }

  static Buffer Empty(size_t bytes, at::TensorOptions options) {
    return bytes == 0
               ? Buffer()
               : AsBuffer(at::empty({static_cast<int64_t>(bytes)}, options.dtype(at::kByte)));
  }

  c10::Stream current() const { return streams_.getStream(device()); }

  void Order(const c10::Stream& first, const c10::Stream& then) {
    event_.record(first);
    event_.block(then);
  }

  void CopyAside(const at::Tensor& from, const at::Tensor& to) {
    if (from.numel() == 0) return;
    Order(current(), side_);
    const c10::StreamGuard guard(side_);
    to.copy_(from, /*non_blocking=*/true);
    in_use_.insert(in_use_.end(), {from, to});
  }

  const at::Tensor nothing_;
  Job& job_;
  const c10::impl::VirtualGuardImpl streams_;
  const c10::Stream side_;
  c10::Event event_;
  // By copies since the last wait. The allocators do not know of the side stream.
  std::vector<at::Tensor> in_use_;
};

}  // namespace

absl::Status CheckUsable(at::Device device, std::string_view what) {
  if (device.is_cpu() || device.type() == ops::GpuType()) return absl::OkStatus();
  return BadInput(what, " is on the device ", device.str(), ", which this build cannot use");
}

std::unique_ptr<Device> MakeDevice(Job& job, at::Device device) {
  if (device.is_cpu()) return MakeHostDevice(ops::CpuKernels());
  return std::make_unique<Gpu>(job, device);
}

}  // namespace shardline
