// tests/python/test_collection.py compares the CPU's lookups with PyTorch's.

#include <algorithm>

#include "ops/embedding/embedding_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {
namespace {

using CudaEmbedding = DeviceTest;

struct Case {
  // Every kind of feature, in three tables of which the first serves two and the last none.
  Case(int64_t bags, int64_t most_in_bag, int64_t distinct, Random& random) {
    for (int kind = 0; kind < 4; ++kind) {
      Feature& feature = features.emplace_back(
          Feature{.table = kind % 3, .bags = bags, .weighted = kind == 1, .padded = kind > 1});
      feature.pooling = kind == 0 ? Pooling::kNone : kind == 2 ? Pooling::kMean : Pooling::kSum;
      feature.ids = kind == 0 ? bags : kind == 3 ? bags * most_in_bag : 0;
      for (; (kind == 1 || kind == 2) && feature.offsets < bags; ++feature.offsets) {
        offsets.push_back(feature.ids);
        feature.ids += static_cast<int64_t>(random.Below(most_in_bag + 1));
      }
      // Among them are 0, the largest id, and ids that differ only in their high bits.
      for (int64_t i = 0; i < feature.ids; ++i)
        ids.push_back((random.Below(distinct) << 32 * random.Below(2)) - random.Below(2));
      if (feature.weighted) weights = Noise<float>(feature.ids, random);
    }
  }

  std::vector<Feature> features;
  std::vector<uint64_t> ids;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
};

void ExpectSame(Case given, bool side_by_side, Random& random) {
  Lookup lookup(given.features, {{21, 1, 4, 3}}, {.side_by_side = side_by_side});
  std::vector<int64_t> plan(lookup.plan_size(false));
  std::vector<int64_t> distinct(lookup.distinct_size());
  const LookupArrays host{given.offsets.data(), given.weights.data(), plan.data()};
  ASSERT_OK(shardline::FindDistinct(lookup, host, given.ids.data(), distinct.data()));
  const auto offsets = Up(given.offsets);
  const auto weights = Up(given.weights);
  const auto own_plan = stream().Allocate<int64_t>(lookup.plan_size(true));
  const auto own_distinct = stream().Allocate<int64_t>(lookup.distinct_size());
  const LookupArrays device{offsets.data(), weights.data(), own_plan.data()};
  FindDistinct(stream(), lookup, device, Up(given.ids).data(), own_distinct.data());
  ASSERT_TRUE(Equal(own_distinct, distinct));
  ASSERT_TRUE(Equal(own_plan.first(lookup.ids), plan));

  lookup.NoteRows(distinct.data());
  std::vector<float> rows = Noise<float>(lookup.row_floats(), random);
  std::vector<float> output(lookup.values);
  const auto own_rows = Up(rows);
  const auto own_output = stream().Allocate<float>(lookup.values);
  shardline::Pool(lookup, host, rows.data(), output.data());
  Pool(stream(), lookup, device, own_rows.data(), own_output.data());
  EXPECT_TRUE(Equal(own_output, output));

  const std::vector<float> gradient = Noise<float>(lookup.values, random);
  shardline::SumGradients(lookup, host, gradient.data(), rows.data());
  SumGradients(stream(), lookup, device, Up(gradient).data(), own_rows.data());
  EXPECT_TRUE(Equal(own_rows, rows));
}

TEST_F(CudaEmbedding, ALookupAndItsGradientHaveTheBitsOfTheCpu) {
  Random random(3);
  for (auto [bags, most, distinct] :
       {std::array{0, 1, 1}, {1, 0, 1}, {1, 1, 1}, {9, 3, 1}, {70, 4, 40}}) {
    for (bool side_by_side : {false, true})
      ExpectSame(Case(bags, most, distinct, random), side_by_side, random);
  }
}

}  // namespace
}  // namespace shardline::cuda
