#include "worker/strategies/gpu_sums.h"

#include <future>
#include <set>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

#include "common/log.h"
#include "ops/torch/kernels.h"
#include "worker/strategies/gpu_collectives.h"
#include "worker/strategies/peer_wait.h"
#include "worker/torch/transfer.h"

namespace shardline {

struct GpuSums::State {
  c10::intrusive_ptr<c10d::Backend> backend;
  // Where each gradient begins in both tensors, and then their size.
  std::vector<int64_t> starts = {0};
  at::Tensor on_gpu;
  at::Tensor on_host;
};

GpuSums::GpuSums(Job& job, std::shared_ptr<State> state) : job_(job), state_(std::move(state)) {}

// Unlike an orderly shutdown, an abort needs no peer, and it ends a kernel that is waiting for one.
GpuSums::~GpuSums() {
  std::packaged_task<void()> abort([backend = state_->backend] { backend->abort(); });
  const std::future<void> done = abort.get_future();
  std::thread thread(std::move(abort));
  const auto patience = absl::ToChronoMilliseconds(job_.cluster().timeouts.heartbeat);
  done.wait_for(patience) == std::future_status::ready ? thread.join() : thread.detach();
}

absl::StatusOr<std::unique_ptr<GpuSums>> GpuSums::Create(Job& job, const ProcessGroup& group,
                                                         const WeightLayout& layout, int gpu) {
  const GpuCollectives* const collectives = gpu < 0 ? nullptr : GpuCollectives::linked;
  const auto device = [&] {
    return at::Device(*ops::GpuType(), static_cast<at::DeviceIndex>(gpu));
  };
  ASSIGN_OR_RETURN(const std::vector<std::string> ids,
                   job.client().AllGather("the choice of all-reduce",
                                          collectives ? collectives->identify(device()) : ""));
  if (collectives == nullptr) return nullptr;
  if (const std::set distinct(ids.begin(), ids.end());
      distinct.size() < ids.size() || distinct.contains("")) {
    LogInfo("NCCL is not used, as not every trainer has a GPU to itself");
    return nullptr;
  }
  const auto state = std::make_shared<State>();
  for (const WeightLayout::Dense& each : layout.dense)
    state->starts.push_back(state->starts.back() + each.size);
  state->on_gpu = at::empty({state->starts.back()}, device());
  state->on_host = EmptyStaging(state->on_gpu.sizes(), device());
  const auto store = c10::make_intrusive<c10d::PrefixStore>(
      "gpus", c10::intrusive_ptr<c10d::Store>::reclaim_copy(&group.store()));
  RETURN_IF_ERROR(AwaitPeers(job, [=, gpu = device(), cluster = job.cluster()] {
    const c10::DeviceGuard guard(gpu);
    state->backend = collectives->connect(store, cluster.index, cluster.trainers, gpu,
                                          CollectiveTimeout(cluster));
  }));
  return std::unique_ptr<GpuSums>(new GpuSums(job, state));
}

bool GpuSums::Collect(const std::vector<std::span<float>>& gradients) {
  const at::Tensor& all = state_->on_gpu.zero_();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].empty()) continue;
    const int64_t size = std::ssize(gradients[i]);
    all.narrow(0, state_->starts[i], size)
        .copy_(
            at::from_blob(gradients[i].data(), {size}, [](void*) {}, all.options(), all.device()));
  }
  return all.isfinite().all().item<bool>();
}

absl::Status GpuSums::Sum() {
  const auto waiting = job_.network().Run();
  return AwaitPeers(job_, [state = state_, timeout = CollectiveTimeout(job_.cluster())] {
    const c10::DeviceGuard guard(state->on_gpu.device());
    std::vector<at::Tensor> tensors = {state->on_gpu};
    state->backend->allreduce(tensors)->wait(timeout);
    state->on_host.copy_(state->on_gpu);
  });
}

std::span<float> GpuSums::values(size_t index) const {
  float* const all = state_->on_host.data_ptr<float>();
  return {all + state_->starts[index], all + state_->starts[index + 1]};
}

}  // namespace shardline
