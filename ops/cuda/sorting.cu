#include <cstddef>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "ops/cuda/launch.h"
#include "ops/cuda/sorting.h"

namespace shardline::cuda {
namespace {

// CUB says how much scratch memory it needs when it is given none.
template <typename Call>
void WithScratch(const Stream& stream, const char* action, Call call) {
  size_t bytes = 0;
  Check(call(nullptr, bytes), action);
  const Array<char> scratch = stream.Allocate<char>(std::max<int64_t>(bytes, 1));
  Check(call(scratch.data(), bytes), action);
}

// An array and as much again, between which a radix sort moves the values.
template <typename T>
struct Twins {
  Twins(const Stream& stream, const Array<T>& first)
      : arrays{first, stream.Allocate<T>(first.size())}, both(arrays[0].data(), arrays[1].data()) {}

  const Array<T>& current() const { return arrays[both.selector]; }

  Array<T> arrays[2];
  cub::DoubleBuffer<T> both;
};

}  // namespace

template <typename T>
void Sort(const Stream& stream, T* values, int64_t count) {
  if (count < 2) return;
  const Array<T> other = stream.Allocate<T>(count);
  cub::DoubleBuffer<T> both(values, other.data());
  WithScratch(stream, "sort", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, both, count, 0, 8 * sizeof(T),
                                          Handle(stream));
  });
  const T* const sorted = both.Current();
  if (sorted != values)
    Generate(stream, values, count, [=] __device__(int64_t i) { return sorted[i]; });
}

void StableSortByKey(const Stream& stream, Array<uint32_t>& keys, Array<int64_t>& values,
                     int bits) {
  if (keys.size() < 2) return;
  Twins<uint32_t> key_twins(stream, keys);
  Twins<int64_t> value_twins(stream, values);
  WithScratch(stream, "sort", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, key_twins.both, value_twins.both,
                                           keys.size(), 0, bits, Handle(stream));
  });
  keys = key_twins.current();
  values = value_twins.current();
}

void Accumulate(const Stream& stream, int64_t* values, int64_t count) {
  if (count < 2) return;
  WithScratch(stream, "scan", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, count, Handle(stream));
  });
}

template void Sort(const Stream&, float*, int64_t);
template void Sort(const Stream&, double*, int64_t);

}  // namespace shardline::cuda
