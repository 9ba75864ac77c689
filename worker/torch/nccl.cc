#include <ATen/cuda/CUDAContextLight.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "worker/torch/c10d.h"

// PyTorch has replaced its back end, and 2.16 has only the second.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Nccl = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#endif

namespace shardline {
namespace {

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, /*replace=*/1);
  }
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), /*replace=*/1) : unsetenv(name_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> old_;
};

std::string Identify(c10::Device gpu) {
  const cudaUUID_t& id = at::cuda::getDeviceProperties(gpu.index())->uuid;
  return {id.bytes, sizeof(id.bytes)};
}

c10::intrusive_ptr<c10d::Backend> Connect(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int size, c10::Device gpu,
                                          std::chrono::milliseconds timeout) {
  const auto options = Nccl::Options::create();
  options->timeout = timeout;
  // By default its watchdogs abort the process, before the job can name the trainer that was lost.
  // A group takes these settings only from the environment, as it is made. They must not reach the
  // program's own groups, and must beat what torchrun sets.
  const ScopedVariable errors("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2");
  const ScopedVariable monitoring("TORCH_NCCL_ENABLE_MONITORING", "0");
  const ScopedVariable dump("TORCH_NCCL_DUMP_ON_TIMEOUT", "0");
  auto backend = c10::make_intrusive<Nccl>(store, rank, size, options);
  backend->setBoundDeviceId(gpu);
  return backend;
}

}  // namespace

const GpuBackend* LinkedGpuBackend() {
  static constexpr GpuBackend kNccl{Identify, Connect};
  return &kNccl;
}

}  // namespace shardline
