#include <dlfcn.h>

#include "common/status.h"
#include "ops/kernels/cuda_library.h"

namespace shardline {

absl::StatusOr<const CudaLibrary*> LoadCuda(const char* file) {
  void* const library = dlopen(file, RTLD_NOW);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "ShardlineCuda");
  if (entry == nullptr) return BadInput("this build has no CUDA support (", dlerror(), ")");
  return reinterpret_cast<decltype(&ShardlineCuda)>(entry)();
}

}  // namespace shardline
