#include <c10/core/DeviceGuard.h>

#include <future>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

#include "common/status.h"
#include "worker/collectives/peer_wait.h"
#include "worker/torch/backends.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

using Backend = c10::intrusive_ptr<c10d::Backend>;

// The back end runs it on a stream of its own, after what the current one has queued.
c10::intrusive_ptr<c10d::Work> StartSumOf(const Backend& backend, const at::Tensor& values) {
  const c10::DeviceGuard guard(values.device());
  std::vector<at::Tensor> tensors = {values};
  return backend->allreduce(tensors);
}

class BetweenGpus final : public Collectives {
 public:
  BetweenGpus(Job& job, Backend backend, at::Tensor floats, std::unique_ptr<Collectives> on_host)
      : patience_(job.cluster().timeouts.heartbeat),
        backend_(std::move(backend)),
        floats_(std::move(floats)),
        buffer_(AsBuffer(floats_)),
        on_host_(std::move(on_host)) {}

  // Unlike an orderly shutdown, an abort needs no peer, and it ends a kernel that is waiting for
  // one.
  ~BetweenGpus() override {
    std::packaged_task<void()> abort([backend = backend_] { backend->abort(); });
    const std::future<void> done = abort.get_future();
    std::thread thread(std::move(abort));
    done.wait_until(After(patience_)) == std::future_status::ready ? thread.join()
                                                                   : thread.detach();
  }

  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) override {
    return on_host_->AllGather(value);
  }
  const Buffer& buffer() const override { return buffer_; }
  bool overlaps() const override { return true; }
  bool sums_on_device() const override { return true; }

  void StartSum(size_t first, size_t count) override {
    running_.push_back(StartSumOf(
        backend_, floats_.narrow(0, static_cast<int64_t>(first), static_cast<int64_t>(count))));
  }

  // Here, as below, it is the current stream that waits, and not the host.
  absl::Status FinishSums() override {
    for (const auto& work : std::exchange(running_, {})) work->wait();
    return absl::OkStatus();
  }

  void SumOnDevice(double* values, size_t count) override {
    const at::TensorOptions options = floats_.options().dtype(at::kDouble);
    const std::array shape = {static_cast<int64_t>(count)};
    StartSumOf(backend_, values == nullptr
                             ? at::zeros(shape, options)
                             : at::from_blob(
                                   values, shape, [](void*) {}, options, options.device()))
        ->wait();
  }

 private:
  const absl::Duration patience_;
  const Backend backend_;
  const at::Tensor floats_;
  const Buffer buffer_;
  const std::unique_ptr<Collectives> on_host_;
  std::vector<c10::intrusive_ptr<c10d::Work>> running_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectGpus(Job& job, const StoreLink& link,
                                                         c10::Device gpu, size_t bytes,
                                                         std::unique_ptr<Collectives> on_host) {
  const at::Tensor floats = at::zeros({static_cast<int64_t>(bytes / sizeof(float))}, gpu);
  const auto backend = std::make_shared<Backend>();
  RETURN_IF_ERROR(AwaitAside(job, [=, cluster = job.cluster()] {
    const c10::DeviceGuard guard(gpu);
    *backend = LinkedGpuBackend()->connect(
        c10::make_intrusive<c10d::PrefixStore>("gpus", link.store), cluster.index, cluster.trainers,
        gpu, CollectiveTimeout(cluster));
    // NCCL blocks while it connects, which it does when a size first calls for an algorithm.
    const at::Tensor small = at::zeros({1}, gpu);
    for (int64_t count = floats.numel(); count > 1; count /= 16)
      StartSumOf(*backend, floats.narrow(0, 0, count))->wait();
    StartSumOf(*backend, small)->wait();
    small.item();
  }));
  return std::make_unique<BetweenGpus>(job, *backend, floats, std::move(on_host));
}

}  // namespace shardline
