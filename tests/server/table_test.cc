#include <cmath>
#include <map>
#include <numeric>
#include <thread>

#include "common/vector_math.h"
#include "hwy/targets.h"
#include "server/optimizer.h"
#include "server/schedule.h"
#include "server/sparse_table.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

proto::TableSpec SgdSpec(int dim) {
  proto::TableSpec spec;
  spec.set_name("t");
  spec.set_dim(dim);
  spec.mutable_optimizer()->set_lr(1);
  spec.mutable_optimizer()->mutable_sgd();
  return spec;
}

template <typename Body>
void ForEachInstructionSet(Body body) {
  for (int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Routing, HashIdIsSplitMix64) {
  // The published first outputs of SplitMix64 for the seeds 0 and 1234567.
  EXPECT_EQ(HashId(0), 0xe220a8397b1dcdafu);
  EXPECT_EQ(HashId(1234567), 6457827717110365317u);
}

TEST(SparseTable, AgreesWithAMapWhileItGrows) {
  SparseTable table(SgdSpec(2));
  ThreadPool pool(2);
  std::map<uint64_t, float> expected;
  Random random(1);
  for (int step = 1; step <= 6; ++step) {
    std::map<uint64_t, float> push = {{0, 1}, {~uint64_t{0}, 2}};
    for (int i = 0; i < 50'000; ++i) push[random.Below(200'000) << step % 2 * 40] = i % 7;
    std::vector<uint64_t> ids;
    std::vector<float> gradients;
    for (const auto& [id, value] : push) {
      ids.push_back(id);
      gradients.insert(gradients.end(), {value, -value});
      expected[id] += value;
    }
    table.Update(ids, gradients.data(), step, pool);
  }
  EXPECT_EQ(table.updates(), 6);
  ASSERT_EQ(table.rows(), std::ssize(expected));
  for (const auto& [id, sum] : expected) {
    std::array<float, 2> row{};
    table.Gather({&id, 1}, row.data());
    ASSERT_EQ(row, (std::array{-sum, sum})) << id;
  }
  const auto listed = table.ListRows();
  EXPECT_EQ(listed.size(), expected.size());
  EXPECT_TRUE(std::ranges::is_sorted(listed, {}, [](const auto& row) { return HashId(row.id); }));
}

TEST(SparseTable, ThreadsLoseNoUpdateAndNeverSeeHalfARow) {
  constexpr int kDim = 40;
  SparseTable table(SgdSpec(kDim));
  ThreadPool pool(1);
  std::vector<uint64_t> ids(4000);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> gradients(ids.size() * kDim, -1);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      std::vector<float> rows(gradients.size());
      for (int step = 1; step <= 25; ++step) {
        table.Update(ids, gradients.data(), step, pool);
        table.Gather(ids, rows.data());
        for (size_t i = 0; i < rows.size(); i += kDim) ASSERT_EQ(rows[i], rows[i + kDim - 1]);
      }
    });
  }
  threads.clear();
  std::vector<float> rows(gradients.size());
  table.Gather(ids, rows.data());
  EXPECT_EQ(std::ranges::count(rows, 100), std::ssize(rows));
}

TEST(SparseTable, InsertKeepsARowThatIsThere) {
  SparseTable table(SgdSpec(1));
  table.Insert({{5}}, std::array{1.0f}.data(), nullptr);
  table.Insert({{5, 6}}, std::array{2.0f, 3.0f}.data(), nullptr);
  std::array<float, 2> rows{};
  table.Gather({{5, 6}}, rows.data());
  EXPECT_EQ(rows, (std::array{1.0f, 3.0f}));
}

TEST(RowUpdate, GivesTheSameBitsAtEveryPlaceAndVectorWidth) {
  proto::Optimizer adam;
  adam.set_lr(0.01);
  adam.set_weight_decay(0.1);
  adam.mutable_lazy_adam()->set_beta1(0.9);
  adam.mutable_lazy_adam()->set_beta2(0.999);
  adam.mutable_lazy_adam()->set_epsilon(1e-8);
  const auto train = [&](int dim) {
    std::vector<float> row(3 * size_t{1} * dim);
    for (int t = 1; t <= 20; ++t) {
      RowUpdate(adam, dim, t, t).Apply(row.data(), std::vector<float>(dim, std::sin(t)).data());
    }
    row.resize(dim);
    return row;
  };
  const float expected = train(1)[0];
  ASSERT_NE(expected, 0);
  ForEachInstructionSet([&] {
    for (int dim : {1, 3, 16, 37}) EXPECT_THAT(train(dim), testing::Each(expected));
  });
}

TEST(VectorMath, FindsOneBadValueAnywhere) {
  ForEachInstructionSet([] {
    for (size_t size = 0; size <= 35; ++size) {
      std::vector<float> values(size, 3e38f);
      std::vector<float> copy(size);
      ASSERT_TRUE(AllFinite(values) && CopyAndCheckFinite(values, copy.data()) && copy == values);
      for (size_t i = 0; i < size; ++i) {
        values[i] = i % 2 == 0 ? NAN : -INFINITY;
        ASSERT_FALSE(AllFinite(values) || CopyAndCheckFinite(values, copy.data()));
        values[i] = 0;
      }
    }
  });
}

TEST(Schedule, WarmUpFromAThirdAndCosineGivePseNetsRates) {
  proto::Schedule schedule;
  schedule.set_warmup_steps(620);
  schedule.set_warmup_start(1.0 / 3);
  schedule.mutable_cosine()->set_total_steps(620 + 58000);
  for (const auto& [step, rate] : {std::pair{0, 6.66667e-4},
                                   {310, 1.333333e-3},
                                   {620, 2e-3},
                                   {29620, 1e-3},
                                   {57999, 5.65661e-7}}) {
    EXPECT_NEAR(2e-3 * ScheduleFactor(schedule, step) / rate, 1, 2e-6) << step;
  }
}

TEST(Schedule, PiecewiseAndPolynomialFollowTheirFormulas) {
  proto::Schedule schedule;
  EXPECT_EQ(ScheduleFactor(schedule, 1000), 1);
  schedule.mutable_piecewise()->add_boundaries(10);
  schedule.mutable_piecewise()->add_factors(0.1);
  EXPECT_EQ(ScheduleFactor(schedule, 9), 1);
  EXPECT_EQ(ScheduleFactor(schedule, 10), 0.1);

  schedule.set_warmup_steps(4);
  schedule.mutable_polynomial()->set_total_steps(14);
  schedule.mutable_polynomial()->set_power(2);
  schedule.mutable_polynomial()->set_final_factor(0.2);
  EXPECT_EQ(ScheduleFactor(schedule, 0), 0.25);
  EXPECT_DOUBLE_EQ(ScheduleFactor(schedule, 9), 0.2 + 0.8 * 0.25);
  EXPECT_DOUBLE_EQ(ScheduleFactor(schedule, 99), 0.2);
}

}  // namespace
}  // namespace shardline
