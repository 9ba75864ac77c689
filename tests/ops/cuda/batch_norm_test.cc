#include "ops/batch_norm/batch_norm_cuda.h"
#include "tests/ops/cuda/matrices.h"

namespace shardline::cuda {
namespace {

using CudaBatchNorm = DeviceTest;
using Values = std::vector<double>;

constexpr double kMomentum = 0.25;
constexpr double kEpsilon = 1e-3;

struct Results {
  Values output, running_mean, running_variance, of_input, of_residual, of_weight, of_bias;
};

struct Case {
  Element wide() const { return type == Element::kFloat64 ? type : Element::kFloat32; }

  // By the textbook, for one channel. `gates` are the outputs whose ReLU passes a gradient.
  void Expect(int64_t c, const Values& gates, Results& results) const {
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (int64_t row = 0; row < rows; ++row) sum += term(row * channels + c);
      return sum / std::max<int64_t>(rows, 1);
    };
    const double mean = training ? mean_of([&](int64_t i) { return x[i]; }) : 0;
    const double variance =
        training ? mean_of([&](int64_t i) { return std::pow(x[i] - mean, 2); }) : 1;
    if (training && rows > 1) {
      results.running_mean[c] = kMomentum * mean;
      results.running_variance[c] = 1 - kMomentum + kMomentum * variance * rows / (rows - 1);
    }
    const double deviation = std::sqrt(variance + kEpsilon);
    const auto normal = [&](int64_t i) { return (x[i] - mean) / deviation; };
    const auto passed = [&](int64_t i) { return fused && gates[i] <= 0 ? 0 : dy[i]; };
    const double mean_gradient = mean_of(passed);
    const double mean_product = mean_of([&](int64_t i) { return passed(i) * normal(i); });
    results.of_bias[c] = mean_gradient * rows;
    results.of_weight[c] = mean_product * rows;
    for (int64_t i = c; i < rows * channels; i += channels) {
      const double y = normal(i) * weight[c] + bias[c];
      results.output[i] = fused ? std::max(y + residual[i], 0.0) : y;
      results.of_residual[i] = passed(i);
      results.of_input[i] =
          (passed(i) - (training ? mean_gradient + normal(i) * mean_product : 0)) * weight[c] /
          deviation;
    }
  }

  Results Actual() const {
    const auto matrix = [&] { return Unwritten(type, {rows, channels}); };
    const auto vector = [&](const Values& values) { return Place(values, wide(), {channels}); };
    const auto sums = [&] {
      return Unwritten(Element::kFloat64, {NormStripes(rows), 2, channels});
    };
    const Norm norm{Place(x, type, {rows, channels}),
                    vector(weight),
                    Unwritten(wide(), {2, channels}),
                    matrix(),
                    fused,
                    static_cast<double>(rows)};
    const NormForward forward{vector(bias),
                              fused ? Place(residual, type, {rows, channels}) : View(),
                              training ? sums() : View(),
                              vector(Values(channels, 0)),
                              vector(Values(channels, 1)),
                              kMomentum,
                              kEpsilon};
    if (training) SumMoments(stream(), norm.input, forward.sums);
    Normalize(stream(), norm, forward);
    const View own = sums();
    const NormBackward backward{Place(dy, type, {rows, channels}),
                                own,
                                training ? own : View(),
                                matrix(),
                                matrix(),
                                Unwritten(wide(), {channels}),
                                Unwritten(wide(), {channels})};
    SumNormGradients(stream(), norm, backward.output_gradient, own);
    NormalizeBackward(stream(), norm, backward);
    return {Fetch(norm.output),
            Fetch(forward.running_mean),
            Fetch(forward.running_variance),
            Fetch(backward.input_gradient),
            Fetch(backward.residual_gradient),
            Fetch(backward.weight_gradient),
            Fetch(backward.bias_gradient)};
  }

  void ExpectRight(double slack = 1) const {
    SCOPED_TRACE(
        absl::StrCat(rows, " rows of ", channels, ", type ", type, ", training ", training));
    const Results actual = Actual();
    Results expected = {x, Values(channels, 0), Values(channels, 1), x, x, weight, weight};
    for (int64_t c = 0; c < channels; ++c) Expect(c, actual.output, expected);
    for (const auto matrix : {&Results::output, &Results::of_input, &Results::of_residual})
      EXPECT_LE(Error(actual.*matrix, expected.*matrix), slack * Tolerance(type));
    for (const auto vector : {&Results::of_weight, &Results::of_bias})
      EXPECT_LE(Error(actual.*vector, expected.*vector), slack * Tolerance(wide()));
    for (const auto vector : {&Results::running_mean, &Results::running_variance})
      EXPECT_LE(Error(actual.*vector, expected.*vector), Tolerance(wide()));
  }

  int64_t rows;
  int64_t channels;
  Element type;
  bool training = true;
  // With a residual and a ReLU.
  bool fused = true;
  float centre = 0;
  Random random{7};
  Values x = ExactNoise(type, rows* channels, random, centre);
  Values residual = ExactNoise(type, rows* channels, random);
  Values dy = ExactNoise(type, rows* channels, random);
  Values weight = ExactNoise(type, channels, random);
  Values bias = ExactNoise(type, channels, random);
};

TEST_F(CudaBatchNorm, FollowsTheFormulaInEveryType) {
  for (Element type :
       {Element::kFloat16, Element::kBFloat16, Element::kFloat32, Element::kFloat64}) {
    Case{600, 40, type}.ExpectRight();
    Case{.rows = 70, .channels = 35, .type = type, .fused = false}.ExpectRight();
    Case{.rows = 70, .channels = 3, .type = type, .training = false}.ExpectRight();
  }
}

TEST_F(CudaBatchNorm, NoRowsAndOneRowLeaveTheRunningStatistics) {
  for (int64_t rows : {0, 1}) Case{rows, 5, Element::kFloat32}.ExpectRight();
}

// Summed plainly in float32, the squares would lose the variance altogether.
TEST_F(CudaBatchNorm, AMeanFarFromZeroDoesNotSwampTheVariance) {
  // Float32 holds that mean itself only to 2e-4.
  Case{.rows = 2600, .channels = 4, .type = Element::kFloat32, .centre = 3000}.ExpectRight(100);
}

}  // namespace
}  // namespace shardline::cuda
