#include "worker/strategies/gradient_buckets.h"

#include <cmath>
#include <utility>

#include "tests/matchers.h"

namespace shardline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

TEST(GradientBuckets, AreReleasedAsTheyFillButNeverOutOfOrder) {
  const WeightLayout layout = {
      .dense = {
          {.size = 3}, {.size = 1}, {.size = 1}, {.size = 2}, {.size = 1, .statistic = true}}};
  GradientBuckets buckets(layout, 2 * sizeof(float));
  const auto add = [&](size_t index, const std::vector<float>& gradient) {
    std::vector<std::pair<size_t, size_t>> released;
    for (const auto& [offset, bytes] : buckets.Add(index, gradient))
      released.emplace_back(offset / sizeof(float), bytes / sizeof(float));
    return released;
  };
  for (int step = 0; step < 2; ++step) {
    EXPECT_THAT(add(3, {1, 2}), ElementsAre(Pair(0, 2)));
    EXPECT_THAT(add(3, {9, 9}), IsEmpty());
    EXPECT_THAT(add(0, {4, 5, 6}), IsEmpty());
    EXPECT_THAT(add(2, {3}), IsEmpty());
    EXPECT_THAT(add(1, {}), ElementsAre(Pair(2, 2), Pair(4, 3)));
    EXPECT_THAT(add(4, {7}), ElementsAre(Pair(7, 1)));
    const std::span<float> all = buckets.buffer().As<float>(0, 8);
    EXPECT_THAT(all, ElementsAre(1, 2, 3, 0, 4, 5, 6, 7));
    EXPECT_TRUE(buckets.finite());
    buckets.BeginStep();
    add(0, {1, NAN, 1});
    EXPECT_FALSE(buckets.finite());
    std::ranges::fill(all, -1);
    buckets.BeginStep();
  }
}

}  // namespace
}  // namespace shardline
