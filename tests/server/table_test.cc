#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "common/vector_math.h"
#include "ops/optimizer/optimizer.h"
#include "server/table/sparse_table.h"
#include "tests/instruction_sets.h"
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
}

// The first weight of each row of a frozen table, in the order of a checkpoint. `meanwhile` runs
// now and then between two buckets.
std::map<uint64_t, float> Thaw(SparseTable& table, const std::function<void()>& meanwhile) {
  std::map<uint64_t, float> rows;
  std::vector<uint64_t> order;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    if (bucket % 200 == 0) meanwhile();
    table.Thaw(bucket, [&](uint64_t id, const float* row) {
      rows[id] = row[0];
      order.push_back(id);
    });
  }
  EXPECT_EQ(order.size(), rows.size());
  EXPECT_TRUE(std::ranges::is_sorted(order, {}, HashId));
  return rows;
}

std::vector<uint64_t> DrawIds(Random& random, int draws, uint64_t bound) {
  std::set<uint64_t> ids;
  for (int i = 0; i < draws; ++i) ids.insert(random.Below(bound));
  return {ids.begin(), ids.end()};
}

void CountOnce(SparseTable& table, std::span<const uint64_t> ids) {
  ThreadPool no_threads(0);
  table.Update(ids, std::vector<float>(ids.size() * table.spec().dim(), -1).data(), 1, no_threads);
}

TEST(SparseTable, ASnapshotHasTheRowsOfItsMomentAndAnIncrementOnlyThoseThatChanged) {
  SparseTable table(SgdSpec(1));
  Random random(1);
  std::map<uint64_t, float> all;
  std::map<uint64_t, float> changed;
  const auto update = [&] {
    const std::vector<uint64_t> ids = DrawIds(random, 500, 20'000);
    CountOnce(table, ids);
    for (uint64_t id : ids) changed[id] = ++all[id];
  };
  for (int round = 0; round < 12; ++round) {
    update();
    const SparseTable::Frozen frozen = table.Freeze(/*changes_only=*/round % 4 != 3);
    ASSERT_EQ(frozen.changes_only, round > 0 && round % 4 != 3);
    const std::map<uint64_t, float> expected = frozen.changes_only ? changed : all;
    changed.clear();
    EXPECT_EQ(frozen.rows, std::ssize(expected));
    ASSERT_EQ(Thaw(table, update), expected) << round;
    EXPECT_EQ(table.copied_bytes(), 0);
  }
}

TEST(SparseTable, ARowIsStoredAtItsKthUpdateAndForgottenWhenOld) {
  proto::TableSpec spec = SgdSpec(1);
  spec.mutable_retention()->set_admit_after(3);
  // Below 8, every bucket is searched at every update, so rows go at exactly this age.
  spec.mutable_retention()->set_evict_after(7);
  SparseTable table(spec);
  struct Seen {
    int times = 0;
    int last = 0;
  };
  std::map<uint64_t, Seen> seen;
  Random random(2);
  std::vector<uint64_t> all(3000);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> rows(all.size());
  for (int step = 1; step <= 60; ++step) {
    const std::vector<uint64_t> ids = DrawIds(random, 600, all.size());
    CountOnce(table, ids);
    for (uint64_t id : ids) seen[id] = {seen[id].times + 1, step};
    std::erase_if(seen, [&](const auto& entry) { return step - entry.second.last >= 7; });
    table.Gather(all, rows.data());
    for (uint64_t id : all) {
      ASSERT_EQ(rows[id], seen.contains(id) ? std::max(0, seen[id].times - 2) : 0)
          << step << ' ' << id;
    }
    ASSERT_EQ(table.rows(), std::ssize(rows) - std::ranges::count(rows, 0));
  }
  EXPECT_GT(table.evicted_rows(), 1000);
}

TEST(SparseTable, AStreamOfNewIdsStaysWithinTheAgeLimitAndAQuarter) {
  proto::TableSpec spec = SgdSpec(1);
  spec.mutable_retention()->set_evict_after(40);
  SparseTable table(spec);
  std::vector<uint64_t> ids(100);
  for (uint64_t step = 1; step <= 300; ++step) {
    std::iota(ids.begin(), ids.end(), 100 * step);
    CountOnce(table, ids);
    ASSERT_GE(table.rows(), 100 * std::min<uint64_t>(step, 40));
    ASSERT_LE(table.bytes(), table.row_bytes() * 100 * 50);
  }
}

TEST(SparseTable, ASnapshotKeepsRowsThatAreEvictedMeanwhileAndTheNextIsWhole) {
  SparseTable table(SgdSpec(1), 0, /*evictable=*/true);
  CountOnce(table, {{1, 2, 3}});
  CountOnce(table, {{3, 4}});
  table.Freeze(false);
  table.EvictOldest(0.1);
  CountOnce(table, {{2, 5}});
  using Rows = std::map<uint64_t, float>;
  EXPECT_EQ(Thaw(table, [] {}), (Rows{{1, 1}, {2, 1}, {3, 2}, {4, 1}}));
  EXPECT_FALSE(table.Freeze(true).changes_only);
  EXPECT_EQ(Thaw(table, [] {}), (Rows{{2, 1}, {3, 2}, {4, 1}, {5, 1}}));
}

TEST(SparseTable, NoThreadIsGivenAnotherIdsRowWhileRowsAreEvictedAndSaved) {
  proto::TableSpec spec = SgdSpec(1);
  spec.mutable_retention()->set_evict_after(2);
  SparseTable table(spec);
  table.Freeze(false);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int seed = 0; seed < 3; ++seed) {
    threads.emplace_back([&, seed] {
      Random random(seed);
      for (int step = 0; step < 60; ++step) {
        const std::vector<uint64_t> ids = DrawIds(random, 2000, 6000);
        std::vector<float> rows(ids.begin(), ids.end());
        table.Assign(ids, rows.data());
        CountOnce(table, {});
        table.Gather(ids, rows.data());
        for (size_t i = 0; i < ids.size(); ++i) ASSERT_TRUE(rows[i] == 0 || rows[i] == ids[i]);
      }
    });
  }
  EXPECT_TRUE(Thaw(table, [] {}).empty());
  threads.clear();
  EXPECT_GT(table.evicted_rows(), 0);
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
      ASSERT_TRUE(AllFinite(values));
      for (size_t i = 0; i < size; ++i) {
        values[i] = i % 2 == 0 ? NAN : -INFINITY;
        ASSERT_FALSE(AllFinite(values));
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
