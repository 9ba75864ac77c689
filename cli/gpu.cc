#include "cli/gpu.h"

#include "ops/torch/kernels.h"
#include "worker/loop/device.h"

namespace shardline::cli {

absl::StatusOr<GpuToUse> TakeGpu(std::string_view flag) {
  ASSIGN_OR_RETURN(const c10::Device device, TakeDevice(flag, {}));
  if (device.is_cpu()) return GpuToUse();
  return GpuToUse{&ops::LinkedGpus()->library, ops::LinkedGpus()->stream.get()};
}

}  // namespace shardline::cli
