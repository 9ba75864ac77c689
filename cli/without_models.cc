// What the command is linked with where it has no LibTorch.

#include "cli/command.h"
#include "cli/gpu.h"
#include "cluster/cluster.h"
#include "common/log.h"
#include "common/status.h"

namespace shardline::cli {
namespace {

Exit NeedsModels(std::string_view command) {
  return BadInput("`shardline ", command,
                  "` needs the package shardline-models, which is built for your PyTorch: "
                  "in a checkout, run `tools/package --python PYTHON`, and then `pip install "
                  "dist/shardline_models-*.whl`");
}

absl::StatusOr<GpuToUse> FindGpu() {
  ASSIGN_OR_RETURN(const CudaLibrary* const library, LoadCuda());
  ASSIGN_OR_RETURN(const int count, library->count());
  ASSIGN_OR_RETURN(const std::optional<int> selected, SelectedGpu(CurrentEnvironment(), count));
  RETURN_IF_ERROR(library->check(selected.value_or(0)));
  library->select(selected.value_or(0));
  LogInfo("computing on cuda:", selected.value_or(0));
  return GpuToUse{library, library->plain_stream()};
}

}  // namespace

Exit TrainCommand(Arguments) { return NeedsModels("train"); }
Exit EvalCommand(Arguments) { return NeedsModels("eval"); }
Exit PredictCommand(Arguments) { return NeedsModels("predict"); }

absl::StatusOr<GpuToUse> TakeGpu(std::string_view flag) {
  if (flag == "cpu") return GpuToUse();
  absl::StatusOr<GpuToUse> gpu = FindGpu();
  if (gpu.ok()) return gpu;
  if (flag == "cuda") return WithContext(gpu.status(), "--device cuda");
  LogInfo("computing on the CPU, as ", gpu.status().message());
  return GpuToUse();
}

}  // namespace shardline::cli
