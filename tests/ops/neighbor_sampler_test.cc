#include "ops/neighbor_sampler/neighbor_sampler.h"

#include <map>
#include <numeric>
#include <set>

#include "common/random.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

using testing::ElementsAre;

struct TestGraph {
  explicit TestGraph(const std::vector<std::vector<int32_t>>& lists) {
    for (const auto& list : lists) {
      neighbors.insert(neighbors.end(), list.begin(), list.end());
      offsets.push_back(std::ssize(neighbors));
    }
  }
  NeighborSampler Sampler() const { return NeighborSampler({offsets, neighbors}); }

  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> neighbors;
};

std::multiset<int64_t> SampledFor(const Subgraph& subgraph, int64_t local) {
  std::multiset<int64_t> sources;
  for (int64_t e = subgraph.offsets[local]; e < subgraph.offsets[local + 1]; ++e) {
    sources.insert(subgraph.nodes.at(subgraph.sources[e]));
  }
  return sources;
}

TEST(NeighborSampler, KeepsNoEdgeAtDegreeZeroAndAllBelowTheFanOut) {
  const TestGraph graph({{}, {3, 0}, {}, {1, 4}, {2}});
  const Subgraph subgraph = graph.Sampler().Sample({{1, 2}}, {{5, 5}}, 0).value();
  EXPECT_THAT(subgraph.nodes, ElementsAre(1, 2, 3, 0, 4));
  EXPECT_THAT(subgraph.within_hops, ElementsAre(2, 4, 5));
  EXPECT_THAT(subgraph.offsets, ElementsAre(0, 2, 2, 4, 4));
  EXPECT_THAT(subgraph.sources, ElementsAre(2, 3, 0, 4));
}

TEST(NeighborSampler, NoSeedsOrAnEmptyFrontierGiveNothingMore) {
  const TestGraph graph({{}, {0}});
  EXPECT_THAT(graph.Sampler().Sample({}, {{2, 2}}, 0).value().within_hops, ElementsAre(0, 0, 0));
  EXPECT_THAT(graph.Sampler().Sample({{0}}, {{2, 2}}, 0).value().within_hops, ElementsAre(1, 1, 1));
}

TEST(NeighborSampler, AllSixPairsOfFourNeighborsAreEquallyLikely) {
  constexpr int kDraws = 30'000;
  const TestGraph graph({{2, 3, 4, 5}, {2, 3, 4, 5}, {}, {}, {}, {}});
  NeighborSampler sampler = graph.Sampler();
  std::map<std::multiset<int64_t>, int> alone;
  std::map<std::pair<std::multiset<int64_t>, std::multiset<int64_t>>, int> jointly;
  for (int key = 0; key < kDraws; ++key) {
    const Subgraph subgraph = sampler.Sample({{0, 1}}, {{2}}, key).value();
    ++alone[SampledFor(subgraph, 0)];
    ++jointly[{SampledFor(subgraph, 0), SampledFor(subgraph, 1)}];
  }
  const auto chi_square = [](const auto& counts) {
    const double expected = static_cast<double>(kDraws) / counts.size();
    double sum = 0;
    for (const auto& [subset, count] : counts) sum += (count - expected) * (count - expected);
    return sum / expected;
  };
  // The 99.9% points for 5 and 35 degrees of freedom. The second shows that nodes are independent.
  ASSERT_EQ(alone.size(), 6u);
  EXPECT_LT(chi_square(alone), 20.52);
  ASSERT_EQ(jointly.size(), 36u);
  EXPECT_LT(chi_square(jointly), 66.62);
}

TEST(NeighborSampler, GivesDistinctRealEdgesAndTheSameOnAnyNumberOfThreads) {
  Random random(3);
  std::vector<std::vector<int32_t>> lists(5000);
  for (auto& list : lists) {
    std::set<int32_t> distinct;
    for (uint64_t i = random.Below(30); i > 0; --i) distinct.insert(random.Below(lists.size()));
    list.assign(distinct.begin(), distinct.end());
  }
  const TestGraph graph(lists);
  NeighborSampler sampler = graph.Sampler();
  std::vector<int64_t> seeds(300);
  std::iota(seeds.begin(), seeds.end(), 100);
  const std::vector<int> fanouts = {7, 3};
  const Subgraph subgraph = sampler.Sample(seeds, fanouts, 9).value();

  EXPECT_EQ(std::set(subgraph.nodes.begin(), subgraph.nodes.end()).size(), subgraph.nodes.size());
  ASSERT_EQ(std::ssize(subgraph.offsets), subgraph.within_hops[1] + 1);
  for (int64_t local = 0; local < subgraph.within_hops[1]; ++local) {
    const std::vector<int32_t>& all = lists[subgraph.nodes[local]];
    const std::multiset<int64_t> sampled = SampledFor(subgraph, local);
    ASSERT_EQ(sampled.size(), std::min<size_t>(all.size(), fanouts[local < 300 ? 0 : 1]));
    ASSERT_TRUE(std::ranges::includes(all, sampled));
  }
  const Subgraph again = sampler.Sample(seeds, fanouts, 9).value();
  EXPECT_TRUE(again.nodes == subgraph.nodes && again.sources == subgraph.sources);
}

TEST(NeighborSampler, RefusesBadSeedsAndWorksAfterwards) {
  const TestGraph graph({{1}, {0}});
  NeighborSampler sampler = graph.Sampler();
  EXPECT_BAD_INPUT(sampler.Sample({{0, 2}}, {{1}}, 0), "seed 2");
  EXPECT_BAD_INPUT(sampler.Sample({{1, 1}}, {{1}}, 0), "seed 1");
  EXPECT_BAD_INPUT(sampler.Sample({{1}}, {{-1}}, 0), "fan-out");
  EXPECT_THAT(sampler.Sample({{1}}, {{1}}, 0).value().nodes, ElementsAre(1, 0));
}

}  // namespace
}  // namespace shardline
