#include "shardline/torch/segment.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <cmath>

#include "gtest/gtest.h"
#include "tests/instruction_sets.h"

namespace shardline::ops {
namespace {

using at::Tensor;

Tensor Longs(const std::vector<int64_t>& values) { return at::tensor(values, at::kLong); }

void ExpectSameAsPyTorch(bool max, at::ScalarType type, int64_t count, int64_t channels) {
  const Tensor sizes = at::randint(6, {count}, at::kLong);
  const Tensor offsets = at::cat({Longs({0}), sizes.cumsum(0)});
  const Tensor sources = at::randint(300, {offsets[count].item<int64_t>()}, at::kLong);
  // Transposed, so that it is not contiguous.
  const Tensor ours = at::randn({channels, 300}, type).t().requires_grad_();
  const Tensor theirs = ours.detach().clone().requires_grad_();

  const Tensor actual = (max ? SegmentMax : SegmentMean)(ours, sources, offsets);
  const Tensor segment = at::repeat_interleave(sizes).unsqueeze(1).expand({-1, channels});
  const Tensor expected = at::zeros({count, channels}, type)
                              .scatter_reduce(0, segment, theirs.index_select(0, sources),
                                              max ? "amax" : "mean", false);
  const Tensor gradient = at::randn_like(expected);
  actual.backward(gradient);
  expected.backward(gradient);
  const double tolerance = type == at::kFloat ? 1e-5 : 1e-12;
  EXPECT_TRUE(at::allclose(actual, expected, tolerance, tolerance));
  EXPECT_TRUE(at::allclose(ours.grad(), theirs.grad(), tolerance, tolerance));
}

TEST(Segment, OutputsAndGradientsMatchScatterReduceOnEveryInstructionSet) {
  at::manual_seed(0);
  at::set_num_threads(3);
  ForEachInstructionSet([&] {
    for (bool max : {false, true}) {
      for (at::ScalarType type : {at::kFloat, at::kDouble}) {
        for (auto [count, channels] : {std::pair(0, 4), {1, 1}, {9, 16}, {40, 19}, {400, 301}}) {
          SCOPED_TRACE(testing::Message() << max << type << channels);
          ExpectSameAsPyTorch(max, type, count, channels);
        }
      }
    }
  });
}

TEST(Segment, MaxGivesATieToTheFirstAndPassesOnANan) {
  const Tensor input = at::tensor({2.0f, 2.0f, NAN, 5.0f}).view({4, 1}).requires_grad_();
  const Tensor output = SegmentMax(input, Longs({1, 0, 0, 2, 3}), Longs({0, 2, 5}));
  EXPECT_TRUE(std::isnan(output[1].item<float>()));
  output[0].sum().backward();
  EXPECT_TRUE(input.grad().flatten().equal(at::tensor({0.0f, 1.0f, 0.0f, 0.0f})));
}

TEST(Segment, BadArgumentsThrow) {
  const Tensor input = at::ones({2, 3});
  EXPECT_THROW(SegmentMean(input, Longs({2}), Longs({0, 1})), c10::Error);
  EXPECT_THROW(SegmentMean(input, Longs({0}), Longs({0, 2})), c10::Error);
  EXPECT_THROW(SegmentMax(input, Longs({0}), Longs({0, 5, 1})), c10::Error);
  EXPECT_THROW(SegmentMax(input, Longs({0}).to(at::kInt), Longs({0, 1})), c10::Error);
  EXPECT_THROW(SegmentMax(input[0], Longs({0}), Longs({0, 1})), c10::Error);
}

TEST(Segment, ARepeatedRowGetsEachOfItsSharesOfTheGradient) {
  const Tensor input = at::ones({2, 1}).requires_grad_();
  SegmentMean(input, Longs({0, 1, 1, 1}), Longs({0, 4})).sum().backward();
  EXPECT_TRUE(input.grad().flatten().equal(at::tensor({0.25f, 0.75f})));
}

}  // namespace
}  // namespace shardline::ops
