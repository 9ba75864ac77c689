// tests/python/test_collection.py compares the CPU's lookups with PyTorch's.

#include "tests/ops/cuda/embedding_checks.h"

namespace shardline::cuda {
namespace {

using CudaEmbedding = DeviceTest;

// Every kind of feature, in four tables of which the first serves two and the last none.
LookupInput RandomInput(int64_t bags, int64_t most_in_bag, int64_t distinct, Random& random) {
  LookupInput input;
  auto& [features, ids, offsets, weights] = input;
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
  return input;
}

TEST_F(CudaEmbedding, ALookupAndItsGradientHaveTheBitsOfTheCpu) {
  Random random(3);
  for (auto [bags, most, distinct] :
       {std::array{0, 1, 1}, {1, 0, 1}, {1, 1, 1}, {9, 3, 1}, {70, 4, 40}}) {
    for (bool side_by_side : {false, true})
      ExpectSameLookup(RandomInput(bags, most, distinct, random), {{21, 1, 4, 3}}, side_by_side);
  }
}

}  // namespace
}  // namespace shardline::cuda
