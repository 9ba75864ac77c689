#include "worker/torch/torch_device.h"

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <thread>

#include "common/buffer_pool.h"
#include "common/huge_pages.h"
#include "ops/torch/kernels.h"
#include "worker/collectives/peer_wait.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

class Launcher : public Device {
 public:
  explicit Launcher(at::Device device) : nothing_(at::empty({0}, device)) {}

 protected:
  at::Device device() const { return nothing_.device(); }

 private:
  void Launch(std::span<const CopyTask> pieces, Summary* summaries) override {
    ops::OnDevice("a step", {nothing_})->Copy(pieces, summaries);
  }
  void Launch(std::span<const UpdateTask> pieces) override {
    ops::OnDevice("a step", {nothing_})->Update(pieces);
  }

  const at::Tensor nothing_;
};

class Host final : public Launcher {
 public:
  Host() : Launcher(at::kCPU) {}

  Buffer Allocate(size_t bytes) override {
    if (bytes < kHugePageBytes) return bytes == 0 ? Buffer() : Buffer(bytes);
    Buffer large = pool_.Lend(bytes);
    AskForHugePages(large.data(), bytes);
    return large;
  }
  Buffer AllocateHost(size_t bytes) override { return Allocate(bytes); }
  Buffer ToHost(const Buffer& on_device) override { return on_device; }
  Buffer ToDevice(const Buffer& on_host) override { return on_host; }
  absl::Status Wait() override { return absl::OkStatus(); }

 private:
  BufferPool pool_;
};

class Gpu final : public Launcher {
 public:
  Gpu(Job& job, at::Device gpu)
      : Launcher(gpu),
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

  // It polls, as a kernel that waits for a lost trainer never ends.
  absl::Status Wait() override {
    Order(side_, current());
    event_.record(current());
    RETURN_IF_ERROR(AwaitPeers(job_, [&] {
      for (const Deadline end = Now() + kPeerPoll; !event_.query(); std::this_thread::yield()) {
        if (Now() > end) return false;
      }
      return true;
    }));
    in_use_.clear();
    return absl::OkStatus();
  }

 private:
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
  if (device.is_cpu()) return std::make_unique<Host>();
  return std::make_unique<Gpu>(job, device);
}

}  // namespace shardline
