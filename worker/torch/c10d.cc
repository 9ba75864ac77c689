#include "worker/torch/c10d.h"

#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "ops/torch/kernels.h"

namespace shardline {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;
using std::chrono::milliseconds;

class Group final : public ProcessGroup {
 public:
  Group(c10::intrusive_ptr<c10d::Backend> backend, c10::Device device)
      : backend_(std::move(backend)), device_(device) {}

  Work AllReduce(const View& values) override {
    const c10::DeviceGuard guard(device_);
    std::vector<at::Tensor> tensors = {ops::TensorOf(values, device_)};
    return Awaiting(backend_->allreduce(tensors), tensors[0]);
  }

  Work AllGather(const View& own, const View& all) override {
    std::vector<at::Tensor> input = {ops::TensorOf(own, device_)};
    std::vector<std::vector<at::Tensor>> output = {ops::TensorOf(all, device_).unbind()};
    return Awaiting(backend_->allgather(output, input), input[0]);
  }

  void Abort() override { backend_->abort(); }

 private:
  static Work Awaiting(const c10::intrusive_ptr<c10d::Work>& work, const at::Tensor& kept) {
    return [work, kept](milliseconds patience) {
      try {
        work->wait(patience);
      } catch (const std::exception&) {
        // It throws when the time is up, too.
        if (!kept.is_cpu()) throw;
        if (!work->isCompleted()) return false;
        work->wait(patience);
      }
      return true;
    };
  }

  const c10::intrusive_ptr<c10d::Backend> backend_;
  const c10::Device device_;
};

class Groups final : public ProcessGroups {
 public:
  explicit Groups(c10::Device device) : device_(device) {}

  std::string IdentifyGpu() override {
    const GpuBackend* const backend = device_.is_cpu() ? nullptr : LinkedGpuBackend();
    return backend == nullptr ? "" : backend->identify(device_);
  }

  void OpenStore(const std::string& host, int port, int listener, milliseconds timeout) override {
    c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(port),
                                  .isServer = listener >= 0,
                                  .timeout = timeout,
                                  .useLibUV = false};
    if (listener >= 0) options.masterListenFd = listener;
    store_ = c10::make_intrusive<c10d::TCPStore>(host, options);
  }

  std::shared_ptr<ProcessGroup> ConnectHosts(const std::string& name, const Member& self) override {
    using Gloo = c10d::ProcessGroupGloo;
    const auto options = Gloo::Options::create(self.timeout);
    const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
    options->devices = {interface != nullptr && *interface != 0
                            ? Gloo::createDeviceForInterface(interface)
                            : Gloo::createDeviceForHostname(self.address)};
    return std::make_shared<Group>(
        c10::make_intrusive<Gloo>(Part(name), self.rank, self.size, options), c10::kCPU);
  }

  std::shared_ptr<ProcessGroup> ConnectGpus(const Member& self) override {
    const c10::DeviceGuard guard(device_);
    return std::make_shared<Group>(
        LinkedGpuBackend()->connect(Part("gpus"), self.rank, self.size, device_, self.timeout),
        device_);
  }

 private:
  Store Part(const std::string& name) const {
    return c10::make_intrusive<c10d::PrefixStore>(name, store_);
  }

  const c10::Device device_;
  Store store_;
};

class StoreClient final : public KeyStore {
 public:
  explicit StoreClient(Store store) : store_(std::move(store)) {}

  void Set(const std::string& key, const std::string& value) override { store_->set(key, value); }
  std::string Peek(const std::string& key) override {
    return store_->check({key}) ? store_->get_to_str(key) : "";
  }

 private:
  const Store store_;
};

}  // namespace

[[gnu::weak]] const GpuBackend* LinkedGpuBackend() { return nullptr; }

std::shared_ptr<ProcessGroups> MakeProcessGroups(c10::Device device) {
  return std::make_shared<Groups>(device);
}

std::unique_ptr<KeyStore> OpenC10dStore(const std::string& host, int port, milliseconds timeout) {
  const c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(port), .timeout = timeout};
  return std::make_unique<StoreClient>(c10::make_intrusive<c10d::TCPStore>(host, options));
}

}  // namespace shardline
