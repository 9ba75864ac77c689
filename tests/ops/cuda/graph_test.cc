#include <numeric>

#include "tests/ops/cuda/graph_checks.h"

namespace shardline::cuda {
namespace {

using CudaGraph = DeviceTest;

// Lists of up to `longest` numbers below `bound`.
template <typename Index>
std::pair<std::vector<int64_t>, std::vector<Index>> RandomLists(int count, int longest, int bound,
                                                                Random& random) {
  std::vector<int64_t> offsets = {0};
  for (int i = 0; i < count; ++i) offsets.push_back(offsets.back() + random.Below(longest + 1));
  std::vector<Index> values(offsets.back());
  for (Index& value : values) value = random.Below(bound);
  return {offsets, values};
}

TEST_F(CudaGraph, SamplesTheVerySubgraphOfTheCpu) {
  Random random(1);
  const auto [offsets, neighbors] = RandomLists<int32_t>(400, 12, 400, random);
  std::vector<int64_t> nodes(400);
  std::iota(nodes.begin(), nodes.end(), 0);
  for (const std::vector<int>& fanouts : {std::vector{5, 3}, {0, 4}, {100}, {1, 1, 11}, {}}) {
    for (int seeds : {0, 1, 50, 400}) {
      random.Shuffle(std::span(nodes));
      ExpectSameSample({offsets, neighbors}, std::span(nodes).first(seeds), fanouts, random.Next());
    }
  }
}

TEST_F(CudaGraph, NamesABadSeed) {
  const Array<int64_t> offsets = Up(std::vector<int64_t>{0, 0, 0, 0});
  const auto sample = [&](const std::vector<int64_t>& seeds, int fanout) {
    return SampleNeighbors(stream(), {offsets.span()}, Up(seeds).span(), {&fanout, 1}, 0);
  };
  EXPECT_BAD_INPUT(sample({0, 2, 2, 0}, 1), "seed 2 is repeated");
  EXPECT_BAD_INPUT(sample({1, 3}, 1), "seed 3");
  EXPECT_BAD_INPUT(sample({int64_t{1} << 32}, 1), "seed 4294967296");
  EXPECT_BAD_INPUT(sample({1}, -1), "negative");
}

template <typename T>
void CheckRandomSegments() {
  Random random(2);
  for (auto [count, longest, channels] :
       {std::tuple(0, 3, 4), {5, 0, 2}, {1, 9, 1}, {200, 6, 19}}) {
    const auto [offsets, sources] = RandomLists<int64_t>(count, longest, 50, random);
    // With many ties, and a few values that are not finite.
    std::vector<T> input(50 * channels);
    for (T& value : input) value = random.Below(5);
    input[7] = NAN;
    input[20] = -INFINITY;
    ExpectSameReductions({offsets, sources, channels}, input);
  }
}

TEST_F(CudaGraph, ReducesSegmentsAsTheCpu) {
  CheckRandomSegments<float>();
  CheckRandomSegments<double>();
}

}  // namespace
}  // namespace shardline::cuda
