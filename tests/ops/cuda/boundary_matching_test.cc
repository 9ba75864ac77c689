#include "ops/boundary_matching/boundary_matching_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {
namespace {

using CudaMatching = DeviceTest;

template <typename T>
void ExpectSameProduct(const shardline::SparseMatrix& matrix, int64_t videos, int64_t channels) {
  Random random(1);
  const std::vector<T> input = Noise<T>(videos * matrix.width * channels, random);
  std::vector<T> expected(videos * matrix.rows() * channels);
  for (int64_t video = 0; video < videos; ++video) {
    for (int64_t block = 0; block * kMatchingBlock < channels; ++block) {
      MultiplyBlock(matrix, &input[video * matrix.width * channels], channels, block,
                    &expected[video * matrix.rows() * channels]);
    }
  }
  const Array<T> actual = stream().Allocate<T>(std::ssize(expected));
  SparseMatrix<T>(stream(), matrix)
      .Multiply(stream(), Up(input).data(), videos, channels, actual.data());
  EXPECT_TRUE(Close(actual, expected));
}

TEST_F(CudaMatching, SamplesAsTheCpuInBothDirections) {
  const auto small = MatchingMatrix({.steps = 9, .durations = 6, .bins = 4}).value();
  const auto usual = MatchingMatrix({}).value();
  for (const auto& matrix : {small, small.Transposed()}) {
    ExpectSameProduct<float>(matrix, 3, 70);
    ExpectSameProduct<double>(matrix, 2, 1);
    ExpectSameProduct<float>(matrix, 0, 4);
  }
  for (const auto& matrix : {usual, usual.Transposed()}) ExpectSameProduct<float>(matrix, 1, 2);
}

}  // namespace
}  // namespace shardline::cuda
