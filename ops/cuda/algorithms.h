// Patterns that several operators share, over functions of an index. For .cu files only.
#pragma once

#include <cstdint>

#include "ops/cuda/launch.h"
#include "ops/cuda/sorting.h"

namespace shardline::cuda {

inline Array<int64_t> Iota(const Stream& stream, int64_t count) {
  return Tabulate<int64_t>(stream, count, [] __device__(int64_t i) { return i; });
}

// The first i in [0, count) for which `reached(i)`, or `count`. It must hold for all later ones.
template <typename Reached>
__device__ int64_t Bisect(int64_t count, Reached reached) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + (count - low) / 2;
    if (reached(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Where each of `count` pieces of `size(i)` would begin if laid end to end, and then their total.
template <typename Size>
Array<int64_t> Starts(const Stream& stream, int64_t count, Size size) {
  const Array<int64_t> starts = stream.Allocate<int64_t>(count + 1);
  if (count == 0) stream.Fill(starts.data(), 0, sizeof(int64_t));
  ForEach(stream, count, [size, out = starts.data()] __device__(int64_t i) {
    if (i == 0) out[0] = 0;
    out[i + 1] = size(i);
  });
  Accumulate(stream, starts.data() + 1, count);
  return starts;
}

// Of what Starts gave. Waits.
inline int64_t Total(const Stream& stream, const Array<int64_t>& starts) {
  return starts.size() == 1 ? 0 : stream.Read(starts.data() + starts.size() - 1);
}

// The indices in [0, count) that pass `test`, ascending. Waits.
template <typename Test>
Array<int64_t> Select(const Stream& stream, int64_t count, Test test) {
  const Array<int64_t> starts = Starts(stream, count, test);
  const Array<int64_t> selected = stream.Allocate<int64_t>(Total(stream, starts));
  ForEach(stream, count, [at = starts.data(), out = selected.data()] __device__(int64_t i) {
    if (at[i + 1] != at[i]) out[at[i]] = i;
  });
  return selected;
}

// Where the first index in [0, count) that passes `test` will be, or -1. Few should pass.
template <typename Test>
Array<int64_t> MarkFirst(const Stream& stream, int64_t count, Test test) {
  using Index = unsigned long long;
  const Array<int64_t> first = stream.Filled<int64_t>(1, 0xff);
  ForEach(stream, count, [test, out = first.data()] __device__(int64_t i) {
    if (test(i)) atomicMin(reinterpret_cast<Index*>(out), static_cast<Index>(i));
  });
  return first;
}

// Reorders the indices in `order` by the lowest `bits` of `key(index)`, a uint32_t. For a longer
// key, sort by each part from the least significant on.
template <typename Key>
void StableSortBy(const Stream& stream, Array<int64_t>& order, Key key, int bits = 32) {
  Array<uint32_t> keys = Tabulate<uint32_t>(
      stream, order.size(), [key, at = order.data()] __device__(int64_t i) { return key(at[i]); });
  StableSortByKey(stream, keys, order, bits);
}

// out[row] = the sum of `term(row, i)` over [0, length). Atomics, and CUB's segmented reduction,
// would add in another order on each run. Here the length alone decides it.
template <typename Sum, typename Term>
void SumRows(const Stream& stream, Sum* out, int64_t rows, int64_t length, Sum start, Term term) {
  // About the square root of the pixels in a map, so that the two stages are equally long.
  const int64_t lanes = std::min<int64_t>(length, 1024);
  const Array<Sum> partial =
      Tabulate<Sum>(stream, rows, lanes, [=] __device__(int64_t row, int64_t lane) {
        Sum sum = term(row, lane);
        for (int64_t i = lane + lanes; i < length; i += lanes) sum += term(row, i);
        return sum;
      });
  Generate(stream, out, rows, [=, of_lane = partial.data()] __device__(int64_t row) {
    Sum sum = start;
    for (int64_t lane = 0; lane < lanes; ++lane) sum += of_lane[row * lanes + lane];
    return sum;
  });
}

// How many indices in [0, count) pass `test`. Waits.
template <typename Test>
int64_t Count(const Stream& stream, int64_t count, Test test) {
  return Total(stream, Starts(stream, count, test));
}

}  // namespace shardline::cuda
