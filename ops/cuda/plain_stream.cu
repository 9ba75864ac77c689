#include "ops/cuda/launch.h"
#include "ops/cuda/plain_stream.h"

namespace shardline::cuda {
namespace {

class DefaultStream : public Stream {
 public:
  void* handle() const override { return nullptr; }

 private:
  std::shared_ptr<void> AllocateBytes(size_t bytes) const override {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, bytes), "allocate");
    return {memory, cudaFree};
  }
};

}  // namespace

const Stream* PlainStream() {
  static const DefaultStream stream;
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0 ? &stream : nullptr;
}

}  // namespace shardline::cuda
