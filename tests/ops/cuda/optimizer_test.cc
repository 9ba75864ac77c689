#include "ops/optimizer/optimizer.h"

#include <bit>

#include "ops/optimizer/optimizer_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {
namespace {

using CudaOptimizer = DeviceTest;

// Replicas on a GPU and on a CPU would otherwise drift apart.
TEST_F(CudaOptimizer, EveryRuleGivesTheBitsOfTheCpu) {
  constexpr int32_t kWidth = 1024;
  constexpr int64_t kSize = 2 * kWidth + 37;
  Random random(0);
  for (Rule rule :
       {Rule::kSgd, Rule::kMomentum, Rule::kNesterov, Rule::kAdagrad, Rule::kAdam, Rule::kFtrl}) {
    const Coefficients c{rule,   0.3f,  0.1f, 0.01f, 0.99f, 0.9f, 0.1f,
                         0.001f, 1e-8f, 0.1f, 0.05f, 0.02f, 0.3f};
    std::vector<float> weights = Noise<float>(kSize, random);
    std::vector<float> state(size_t{3} * kWidth * SlotsOf(rule));
    const Array<float> own_weights = Up(weights), own_state = Up(state);
    for (int step = 0; step < 3; ++step) {
      const std::vector<float> gradient = Noise<float>(kSize, random);
      const Array<float> own_gradient = Up(gradient);
      shardline::Update({weights.data(), state.data(), gradient.data(), kSize, kWidth, c});
      const std::vector<UpdateTask> tasks = {
          {own_weights.data(), own_state.data(), own_gradient.data(), kWidth, kWidth, c},
          {own_weights.data() + kWidth, own_state.data() + int64_t{kWidth} * SlotsOf(rule),
           own_gradient.data() + kWidth, kSize - kWidth, kWidth, c}};
      Update(stream(), Up(tasks).span());
      EXPECT_TRUE(Equal(own_weights, weights));
    }
    EXPECT_TRUE(Equal(own_state, state));
  }
}

TEST_F(CudaOptimizer, CopiesAreSummarisedAsByTheirDefinitionAndOnTheCpu) {
  Random random(1);
  for (int64_t size : {1, 7, 300, 5000}) {
    const std::vector<float> values = Noise<float>(size, random);
    std::vector<float> expected(size);
    float largest = 0;
    double squares = 0;
    for (int64_t i = 0; i < size; ++i) {
      expected[i] = -3 * values[i];
      largest = std::max(largest, std::abs(expected[i]));
      squares += double{expected[i]} * expected[i];
    }
    const Array<float> from = Up(values), to = stream().Allocate<float>(size), zeros = Up(values);
    const Array<Summary> summaries = stream().Allocate<Summary>(3);
    const std::vector<CopyTask> tasks = {{from.data(), to.data(), size, -3},
                                         {from.data(), nullptr, size, -3},
                                         {nullptr, zeros.data(), size}};
    Copy(stream(), Up(tasks).span(), summaries.data());
    EXPECT_TRUE(Equal(to, expected));
    EXPECT_TRUE(Equal(zeros, std::vector<float>(size)));
    const Summary on_cpu = shardline::Copy({values.data(), nullptr, size, -3});
    for (const Summary& summary : {Down(summaries)[0], Down(summaries)[1], on_cpu}) {
      EXPECT_EQ(summary.largest_bits, std::bit_cast<uint32_t>(largest));
      EXPECT_NEAR(summary.squares, squares, 1e-5 * squares);
      EXPECT_EQ(summary.checksum, on_cpu.checksum);
    }
  }
}

TEST(Checksum, ChangesWithTheSignsTheOrderAndTheLastBit) {
  const auto of = [](std::vector<float> values) {
    return shardline::Copy({values.data(), nullptr, std::ssize(values)}).checksum;
  };
  for (const std::vector<float>& other :
       {std::vector<float>{-1, -2}, {2, 1}, {1, std::nextafter(2.0f, 3.0f)}}) {
    EXPECT_NE(of({1, 2}), of(other));
  }
}

}  // namespace
}  // namespace shardline::cuda
