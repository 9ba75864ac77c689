#include "ops/boundary_matching/boundary_matching.h"

#include <vector>

#include "common/random.h"
#include "tests/instruction_sets.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

template <typename T>
void CheckAtEveryVectorWidth(const SparseMatrix& matrix, int64_t channels) {
  Random random(channels);
  std::vector<T> input(matrix.width * channels);
  for (T& value : input) value = random.Signed();
  std::vector<T> expected(matrix.rows() * channels);
  for (int64_t place = 0; place < std::ssize(expected); ++place) {
    const int64_t row = place / channels;
    for (int64_t i = matrix.offsets[row]; i < matrix.offsets[row + 1]; ++i) {
      expected[place] += matrix.values[i] * input[matrix.columns[i] * channels + place % channels];
    }
  }
  ForEachInstructionSet([&] {
    std::vector<T> output(expected.size(), 99);
    for (int64_t block = 0; block * kMatchingBlock < channels; ++block) {
      MultiplyBlock(matrix, input.data(), channels, block, output.data());
    }
    EXPECT_THAT(output, testing::Pointwise(testing::DoubleNear(1e-5), expected));
  });
}

TEST(BoundaryMatching, MultipliesAnyChannelsAtEveryVectorWidth) {
  const SparseMatrix matrix = MatchingMatrix({.steps = 7, .durations = 5, .bins = 4}).value();
  for (int channels : {1, 17, 64, 131}) {
    CheckAtEveryVectorWidth<float>(matrix, channels);
    CheckAtEveryVectorWidth<double>(matrix.Transposed(), channels);
  }
}

TEST(BoundaryMatching, RefusesAMatrixThatWouldFillTheMemory) {
  EXPECT_BAD_INPUT(MatchingMatrix({.steps = 4096, .durations = 4096}),
                   "for each of 8390656 proposals");
}

}  // namespace
}  // namespace shardline
