// BMN's boundary-matching layer as a sparse matrix.
//
// The layer samples a sequence in N bins around each proposal, and a convolution then weighs the
// bins. Both are linear, so the weights can be applied first, to the T steps instead of the T²/2
// proposals. What is left is this matrix, with at most 2·samples_per_bin entries for each bin.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

struct MatchingShape {
  // The proposal (d, s) covers the steps s to s + d. Those that end within the sequence are valid,
  // and are numbered by d and then by s.
  int64_t ValidProposals() const;
  absl::Status Validate() const;

  int steps = 100;
  int durations = 100;
  int bins = 32;
  int samples_per_bin = 3;
  // How far the samples reach beyond each end, as a share of the proposal's length.
  double margin = 0.5;
};

// Compressed rows.
struct SparseMatrix {
  int64_t rows() const { return std::ssize(offsets) - 1; }
  SparseMatrix Transposed() const;

  int64_t width = 0;
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  std::vector<double> values;
};

// A row for each valid proposal, and the column t·bins + n for step t in bin n.
absl::StatusOr<SparseMatrix> MatchingMatrix(const MatchingShape& shape);

// The channels that one call of MultiplyBlock covers.
inline constexpr int64_t kMatchingBlock = 64;

// One block of channels of `output` = `matrix` × `input`, both with rows of `channels` values. The
// backward pass is the same with the transposed matrix. T is float or double.
template <typename T>
void MultiplyBlock(const SparseMatrix& matrix, const T* input, int64_t channels, int64_t block,
                   T* output);

}  // namespace shardline
