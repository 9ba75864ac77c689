// Items sorted into groups. One thread can then sum a group in the CPU's order, with no atomics.
#pragma once

#include <cstdint>
#include <span>

#include "ops/cuda/stream.h"

namespace shardline::cuda {

// Group g has the items members[starts[g] .. starts[g + 1]), ascending.
struct Groups {
  // For kernels.
  struct View {
    constexpr int64_t size(int64_t group) const { return starts[group + 1] - starts[group]; }
    constexpr int64_t member(int64_t group, int64_t i) const { return members[starts[group] + i]; }

    const int64_t* starts;
    const int64_t* members;
  };

  int64_t count() const { return starts.size() - 1; }
  View view() const { return {starts.data(), members.data()}; }

  Array<int64_t> starts;
  Array<int64_t> members;
};

// An item whose group is -1 is in none. Index is int32_t or int64_t; `groups` is below 2^32.
template <typename Index>
Groups GroupBy(const Stream& stream, std::span<const Index> group_of_item, int64_t groups);

// For each group, the mean of the rows of its first `most` items. T is float or double.
template <typename T>
Array<T> GroupMeans(const Stream& stream, const Groups& groups, const T* rows, int64_t columns,
                    int64_t most);

}  // namespace shardline::cuda
