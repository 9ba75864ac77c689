#include <stdexcept>
#include <string>

#include "ops/cuda/launch.h"
#include "ops/cuda/stream.h"

namespace shardline::cuda {

void Check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                           cudaGetErrorString(error));
}

void Stream::Fill(void* memory, uint8_t byte, size_t bytes) const {
  if (bytes > 0) Check(cudaMemsetAsync(memory, byte, bytes, Handle(*this)), "fill memory");
}

void Stream::Copy(void* to, const void* from, size_t bytes, Direction direction) const {
  if (bytes == 0) return;
  const bool up = direction == Direction::kUp;
  const cudaMemcpyKind kind = up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
  Check(cudaMemcpyAsync(to, from, bytes, kind, Handle(*this)), "copy memory");
  if (!up) Check(cudaStreamSynchronize(Handle(*this)), "finish its work");
}

}  // namespace shardline::cuda
