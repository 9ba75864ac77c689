#include <ATen/cuda/CUDAContextLight.h>

#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "worker/strategies/gpu_collectives.h"

namespace shardline {
namespace {

std::string Identify(c10::Device gpu) {
  const cudaUUID_t& id = at::cuda::getDeviceProperties(gpu.index())->uuid;
  return {id.bytes, sizeof(id.bytes)};
}

c10::intrusive_ptr<c10d::Backend> Connect(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int size, std::chrono::milliseconds timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
}

bool Register() {
  // By default its watchdogs abort the process, before the job can name the trainer that was lost.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2", /*replace=*/0);
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*replace=*/0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/0);
  static constexpr GpuCollectives kNccl{Identify, Connect};
  GpuCollectives::linked = &kNccl;
  return true;
}

[[maybe_unused]] const bool kRegistered = Register();

}  // namespace
}  // namespace shardline
