#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "ops/cuda/driver.h"
#include "ops/torch/kernels_cuda.h"

namespace shardline::ops {
namespace {

struct Machine {
  const cuda::Build build{CUDART_VERSION, {SHARDLINE_COMPUTE_CAPABILITIES}};
  const absl::StatusOr<cuda::Driver> driver = cuda::Driver::Query();
};

// Not before it is needed: a process that has started the driver cannot fork one that uses it.
const Machine& ThisMachine() {
  static const Machine machine;
  return machine;
}

absl::StatusOr<int> Count() {
  const auto& [build, driver] = ThisMachine();
  RETURN_IF_ERROR(driver.status());
  RETURN_IF_ERROR(driver->Check(build));
  return static_cast<int>(driver->gpus.size());
}

absl::Status Check(int index) {
  const auto& [build, driver] = ThisMachine();
  RETURN_IF_ERROR(Count().status());
  return driver->CheckGpu(build, index);
}

void* CurrentStream() { return c10::cuda::getCurrentCUDAStream().stream(); }

}  // namespace

const Gpus* LinkedGpus() {
  static const Gpus gpus = WithCudaKernels({c10::kCUDA, Count, Check}, CurrentStream);
  return &gpus;
}

}  // namespace shardline::ops
