#include <thrust/execution_policy.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <cstddef>
#include <vector>

#include "ops/cuda/launch.h"
#include "ops/cuda/sorting.h"

namespace shardline::cuda {
namespace {

// Gives one call of Thrust its temporary memory. Its own allocator would wait for the device.
class Scratch {
 public:
  using value_type = char;

  explicit Scratch(const Stream& stream) : stream_(stream) {}

  char* allocate(std::ptrdiff_t bytes) {
    return blocks_.emplace_back(stream_.Allocate<char>(bytes)).data();
  }
  void deallocate(char*, size_t) {}

  auto policy() {
#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
    return thrust::cuda::par_nosync(*this).on(Handle(stream_));
#else
    return thrust::device(*this);
#endif
  }

 private:
  const Stream& stream_;
  std::vector<Array<char>> blocks_;
};

}  // namespace

template <typename T>
void Sort(const Stream& stream, T* values, int64_t count) {
  if (count > 1) thrust::sort(Scratch(stream).policy(), values, values + count);
}

void StableSortByKey(const Stream& stream, uint32_t* keys, int64_t* values, int64_t count) {
  if (count > 1) thrust::stable_sort_by_key(Scratch(stream).policy(), keys, keys + count, values);
}

void Accumulate(const Stream& stream, int64_t* values, int64_t count) {
  if (count > 1) thrust::inclusive_scan(Scratch(stream).policy(), values, values + count, values);
}

template void Sort(const Stream&, float*, int64_t);
template void Sort(const Stream&, double*, int64_t);

}  // namespace shardline::cuda
