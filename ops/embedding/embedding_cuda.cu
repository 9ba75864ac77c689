#include "ops/cuda/algorithms.h"
#include "ops/embedding/embedding_cuda.h"
#include "rpc/routing.h"

namespace shardline::cuda {

DistinctIds DistinctIds::Of(const Stream& stream, std::span<const uint64_t> list) {
  const int64_t count = std::ssize(list);
  if (count == 0) return {.positions = {.starts = stream.Filled<int64_t>(1, 0)}};
  const Array<int64_t> order = Iota(stream, count);
  for (int shift : {0, 32}) {
    StableSortBy(stream, order, [=] __device__(int64_t i) { return HashId(list[i]) >> shift; });
  }
  const int64_t* const sorted = order.data();
  const Array<int64_t> starts = Select(stream, count + 1, [=] __device__(int64_t i) {
    return i == 0 || i == count || list[sorted[i]] != list[sorted[i - 1]];
  });

  const int64_t groups = starts.size() - 1;
  const int64_t* const start = starts.data();
  const Array<int64_t> places = stream.Allocate<int64_t>(count);
  ForEach(stream, count, [=, place = places.data()] __device__(int64_t i) {
    place[sorted[i]] = Bisect(groups, [&](int64_t group) { return start[group + 1] > i; });
  });
  const auto id = [=] __device__(int64_t group) { return list[sorted[start[group]]]; };
  return {Tabulate<uint64_t>(stream, groups, id), {starts, order}, places};
}

void DistinctIds::Gather(const Stream& stream, const float* rows, int64_t dim, float* out) const {
  const int64_t* const place = places.data();
  Generate(stream, out, places.size(), dim,
           [=] __device__(int64_t i, int64_t c) { return rows[place[i] * dim + c]; });
}

void DistinctIds::Merge(const Stream& stream, const float* gradients, int64_t dim,
                        float* out) const {
  const Groups::View view = positions.view();
  Generate(stream, out, ids.size(), dim, [=] __device__(int64_t group, int64_t c) {
    float sum = 0;
    for (int64_t i = 0; i < view.size(group); ++i)
      sum += gradients[view.member(group, i) * dim + c];
    return sum;
  });
}

}  // namespace shardline::cuda
