#include "ops/cuda/algorithms.h"
#include "ops/cuda/groups.h"

namespace shardline::cuda {

template <typename Index>
Groups GroupBy(const Stream& stream, std::span<const Index> group_of_item, int64_t groups) {
  const int64_t items = std::ssize(group_of_item);
  if (items == 0) return {.starts = stream.Filled<int64_t>(groups + 1, 0)};
  Array<int64_t> members = Iota(stream, items);
  Array<uint32_t> keys = Tabulate<uint32_t>(
      stream, items, [=] __device__(int64_t i) { return static_cast<uint32_t>(group_of_item[i]); });
  StableSortByKey(stream, keys, members);
  const uint32_t* sorted = keys.data();
  const auto start = [=] __device__(int64_t group) {
    return Bisect(items, [&](int64_t i) { return sorted[i] >= group; });
  };
  return {Tabulate<int64_t>(stream, groups + 1, start), members};
}

template <typename T>
Array<T> GroupMeans(const Stream& stream, const Groups& groups, const T* rows, int64_t columns,
                    int64_t most) {
  const Groups::View view = groups.view();
  return Tabulate<T>(stream, groups.count(), columns, [=] __device__(int64_t group, int64_t c) {
    const int64_t size = std::min(view.size(group), most);
    double sum = 0;
    for (int64_t i = 0; i < size; ++i) sum += rows[view.member(group, i) * columns + c];
    return sum / size;
  });
}

template Groups GroupBy(const Stream&, std::span<const int32_t>, int64_t);
template Groups GroupBy(const Stream&, std::span<const int64_t>, int64_t);
template Array<float> GroupMeans(const Stream&, const Groups&, const float*, int64_t, int64_t);
template Array<double> GroupMeans(const Stream&, const Groups&, const double*, int64_t, int64_t);

}  // namespace shardline::cuda
