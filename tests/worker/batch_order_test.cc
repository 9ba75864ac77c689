#include "worker/loop/batch_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/matchers.h"

namespace shardline {
namespace {

TEST(BatchOrder, TrainersCutTheBatchesOfOneProcessAndUseEachSampleOnceAnEpoch) {
  const std::vector<int64_t> sizes = {5, 1, 8};
  for (int64_t samples : {1, 2, 14, 16, 17, 51, 1000}) {
    const BatchOrder alone(samples, {14}, 0, 1);
    std::vector<std::vector<int64_t>> epochs(2);
    for (int64_t step = 0; step < 2 * alone.steps_per_epoch(); ++step) {
      std::vector<int64_t> joined;
      for (int rank = 0; rank < 3; ++rank) {
        const std::vector<int64_t> own = BatchOrder(samples, sizes, rank, 1).SamplesAt(step);
        ASSERT_LE(std::ssize(own), sizes[rank]);
        joined.insert(joined.end(), own.begin(), own.end());
      }
      ASSERT_EQ(joined, alone.SamplesAt(step));
      std::ranges::copy(joined, std::back_inserter(epochs[step / alone.steps_per_epoch()]));
    }
    EXPECT_TRUE(samples <= 2 || epochs[0] != epochs[1]);
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    for (std::vector<int64_t>& epoch : epochs) std::ranges::sort(epoch);
    EXPECT_THAT(epochs, testing::Each(all));
  }
}

TEST(BatchOrder, CanDropAShortBatchAndKeepTheOrder) {
  const BatchOrder::Policy policy{.shuffle = false, .drop_last = true};
  const BatchOrder order(9649, {4, 4, 4, 4}, 3, 1, policy);
  EXPECT_EQ(order.steps_per_epoch(), 603);
  EXPECT_EQ(order.SamplesAt(602), (std::vector<int64_t>{9644, 9645, 9646, 9647}));
  EXPECT_EQ(order.SamplesAt(603), (std::vector<int64_t>{12, 13, 14, 15}));
  EXPECT_EQ(BatchOrder(2, {16}, 0, 1, policy).SamplesAt(5), (std::vector<int64_t>{0, 1}));
}

TEST(BatchOrder, EveryPairOfSamplesIsEquallyLikelyToComeFirst) {
  for (int64_t samples : {3, 7, 40}) {
    const BatchOrder order(samples, {2}, 0, 5);
    const int64_t pairs = samples * (samples - 1);
    constexpr int kExpected = 50;
    std::vector<int> counts(samples * samples);
    for (int64_t epoch = 0; epoch < kExpected * pairs; ++epoch) {
      const std::vector<int64_t> first = order.SamplesAt(epoch * order.steps_per_epoch());
      ++counts[first[0] * samples + first[1]];
    }
    double chi_square = 0;
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      if (i / samples != i % samples) chi_square += std::pow(counts[i] - kExpected, 2) / kExpected;
    }
    // Its mean and four of its standard deviations.
    EXPECT_LT(chi_square, pairs + 4 * std::sqrt(2 * pairs)) << samples;
  }
}

}  // namespace
}  // namespace shardline
