#include "ops/kernels/cuda_library.h"

#include <cuda_runtime_api.h>

#include "common/status.h"
#include "ops/cuda/driver.h"
#include "ops/cuda/plain_stream.h"
#include "ops/kernels/kernels_cuda.h"

namespace shardline {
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

void Require(cudaError_t error, const char* action) {
  if (error != cudaSuccess)
    throw std::runtime_error(
        absl::StrCat("CUDA failed to ", action, ": ", cudaGetErrorString(error)));
}

// This library has a CUDA runtime of its own, which shares the driver's contexts with PyTorch's.
void Select(int index) { Require(cudaSetDevice(index), "select a GPU"); }

int64_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  Require(cudaMemGetInfo(&free, &total), "measure its memory");
  return static_cast<int64_t>(free);
}

}  // namespace

const CudaLibrary* ShardlineCuda() {
  static constexpr CudaLibrary kLibrary{
      Count, Check, Select, FreeBytes, MakeCudaKernels, MakeGpuVoxelizers, cuda::PlainStream};
  return &kLibrary;
}

}  // namespace shardline
