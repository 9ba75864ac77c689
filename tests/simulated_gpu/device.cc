// Tells LibTorch and our operators of two devices.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdlib>
#include <deque>
#include <string>

#include "ops/kernels/kernels_cuda.h"
#include "ops/torch/kernels.h"
#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/streams.h"

namespace shardline::simulated_gpu {
namespace {

thread_local c10::DeviceIndex current = 0;

class Guard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 2; }
  c10::Device getDevice() const override { return {kType, current}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, CurrentStream());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, 1);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(),
                       std::exchange(CurrentStream(), static_cast<int>(stream.id())));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    HostWait(MarkOf(static_cast<int>(stream.id())));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    delete static_cast<Mark*>(
        std::exchange(*event, new Mark(MarkOf(static_cast<int>(stream.id())))));
  }
  void block(void* event, const c10::Stream& stream) const override {
    Follow(static_cast<int>(stream.id()), *static_cast<Mark*>(event));
  }
  bool queryEvent(void* event) const override {
    return HostWait(*static_cast<Mark*>(event), /*block=*/false);
  }
  void synchronizeEvent(void* event) const override { HostWait(*static_cast<Mark*>(event)); }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Mark*>(event);
  }
};

class Hooks : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* address) const override { return IsPinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

// A front's stream, with the simulation told of each launch and copy.
class Watched : public cuda::Stream {
 public:
  static const Watched& Around(const cuda::Stream& own) {
    static auto& all = *new std::deque<Watched>;
    return all.emplace_back(own);
  }
  explicit Watched(const cuda::Stream& own) : own_(own) {}

  void* handle() const override {
    own_.handle();
    BeginWork();
    SetOpen(true);
    return nullptr;
  }

 private:
  std::shared_ptr<void> AllocateBytes(size_t bytes) const override {
    const auto array = own_.Allocate<char>(static_cast<int64_t>(bytes));
    return {array.data(), [array](void*) {}};
  }

  const cuda::Stream& own_;
};

bool Register() {
  static Guard guard;
  static Hooks hooks;
  c10::register_privateuse1_backend("simulated");
  const c10::impl::DeviceGuardImplRegistrar registrar(kType, &guard);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  c10::SetAllocator(kType, DeviceAllocator());
  return true;
}

[[maybe_unused]] const bool kRegistered = Register();

}  // namespace
}  // namespace shardline::simulated_gpu

const shardline::ops::Gpus* shardline::ops::LinkedGpus() {
  static const Gpus gpus(simulated_gpu::kType, *ShardlineCuda(), []() -> void* { return nullptr; });
  return &gpus;
}

const shardline::CudaLibrary* shardline::ShardlineCuda() {
  using simulated_gpu::Watched;
  static constexpr CudaLibrary kLibrary{
      []() -> absl::StatusOr<int> { return simulated_gpu::Guard().deviceCount(); },
      [](int) { return absl::OkStatus(); },
      [](int) {},
      []() -> int64_t {
        const char* const bytes = std::getenv("SIMULATED_GPU_FREE_BYTES");
        return bytes == nullptr ? int64_t{1} << 34 : std::stoll(bytes);
      },
      [](const cuda::Stream& stream) { return MakeCudaKernels(Watched::Around(stream)); },
      [](const cuda::Stream& stream) { return MakeGpuVoxelizers(Watched::Around(stream)); }};
  return &kLibrary;
}
