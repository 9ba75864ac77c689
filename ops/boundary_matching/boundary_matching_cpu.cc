#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/status.h"
#include "hwy/aligned_allocator.h"
#include "ops/boundary_matching/boundary_matching.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/boundary_matching/boundary_matching_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// `packed` has rows of kMatchingBlock values, of which `used` count. Four vectors of an output row
// stay in registers while its entries go by.
template <typename T>
void Multiply(const SparseMatrix& matrix, const T* packed, int64_t used, int64_t stride,
              T* output) {
  const hn::CappedTag<T, kMatchingBlock / 4> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  HWY_ALIGN std::array<T, kMatchingBlock> sums;
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t c = 0; c < used; c += 4 * lanes) {
      auto s0 = hn::Zero(d), s1 = s0, s2 = s0, s3 = s0;
      for (int64_t i = matrix.offsets[row]; i < matrix.offsets[row + 1]; ++i) {
        const auto value = hn::Set(d, static_cast<T>(matrix.values[i]));
        const T* in = packed + matrix.columns[i] * kMatchingBlock + c;
        s0 = hn::MulAdd(value, hn::Load(d, in), s0);
        s1 = hn::MulAdd(value, hn::Load(d, in + lanes), s1);
        s2 = hn::MulAdd(value, hn::Load(d, in + 2 * lanes), s2);
        s3 = hn::MulAdd(value, hn::Load(d, in + 3 * lanes), s3);
      }
      hn::Store(s0, d, &sums[c]);
      hn::Store(s1, d, &sums[c + lanes]);
      hn::Store(s2, d, &sums[c + 2 * lanes]);
      hn::Store(s3, d, &sums[c + 3 * lanes]);
    }
    std::copy_n(sums.begin(), used, output + row * stride);
  }
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {
namespace {

// 200 times the default. The matrix takes up to 24 bytes for each.
constexpr double kMaxSamples = 1e8;

// Samples ascend, so a step that the bin has already is among its last two entries.
void AddEntry(int32_t column, double value, SparseMatrix& matrix) {
  const int64_t end = std::ssize(matrix.columns);
  for (int64_t i = std::max(matrix.offsets.back(), end - 2); i < end; ++i) {
    if (matrix.columns[i] != column) continue;
    matrix.values[i] += value;
    return;
  }
  matrix.columns.push_back(column);
  matrix.values.push_back(value);
}

void AddProposal(const MatchingShape& shape, int duration, int start, SparseMatrix& matrix) {
  const int samples = shape.bins * shape.samples_per_bin;
  const double first = start - shape.margin * (duration + 1);
  const double last = start + duration + shape.margin * (duration + 1);
  const double gap = (last - first) / (samples - 1);
  for (int j = 0; j < samples; ++j) {
    const auto add = [&](double step, double weight) {
      if (step < 0 || step >= shape.steps || weight == 0) return;
      AddEntry(static_cast<int>(step) * shape.bins + j / shape.samples_per_bin,
               weight / shape.samples_per_bin, matrix);
    };
    // Towards zero, as upstream: a sample in (-1, 0) gives all of its weight to step 0.
    const double position = first + j * gap;
    const double whole = std::trunc(position);
    add(whole, 1 - (position - whole));
    add(std::ceil(position), position - whole);
  }
  matrix.offsets.push_back(std::ssize(matrix.columns));
}

}  // namespace

int64_t MatchingShape::ValidProposals() const {
  const int64_t rows = std::min(durations, steps);
  return rows * steps - rows * (rows - 1) / 2;
}

absl::Status MatchingShape::Validate() const {
  const double samples = static_cast<double>(bins) * samples_per_bin;
  if (std::min({steps, durations, bins, samples_per_bin}) < 1 || samples < 2 || !(margin >= 0) ||
      std::isinf(margin)) {
    return BadInput(
        "the matching layer needs at least one step and duration, two samples for each proposal, "
        "and a margin from 0");
  }
  if (samples * ValidProposals() > kMaxSamples) {
    return BadInput("the matching layer would take ", samples, " samples for each of ",
                    ValidProposals(), " proposals; its limit is ", kMaxSamples, " in all");
  }
  return absl::OkStatus();
}

SparseMatrix SparseMatrix::Transposed() const {
  SparseMatrix result{rows(), std::vector<int64_t>(width + 1), columns, values};
  for (int32_t column : columns) ++result.offsets[column + 1];
  std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
  std::vector<int64_t> next = result.offsets;
  for (int32_t row = 0; row < rows(); ++row) {
    for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
      const int64_t place = next[columns[i]]++;
      result.columns[place] = row;
      result.values[place] = values[i];
    }
  }
  return result;
}

absl::StatusOr<SparseMatrix> MatchingMatrix(const MatchingShape& shape) {
  RETURN_IF_ERROR(shape.Validate());
  SparseMatrix matrix{.width = int64_t{shape.steps} * shape.bins};
  for (int duration = 0; duration < std::min(shape.durations, shape.steps); ++duration) {
    for (int start = 0; start + duration < shape.steps; ++start) {
      AddProposal(shape, duration, start, matrix);
    }
  }
  return matrix;
}

// Each input row is read about 150 times. Packed, a block of them fits in the second-level cache,
// and has no ragged end.
template <typename T>
void MultiplyBlock(const SparseMatrix& matrix, const T* input, int64_t channels, int64_t block,
                   T* output) {
  const int64_t first = block * kMatchingBlock;
  const int64_t used = std::min(kMatchingBlock, channels - first);
  hwy::AlignedVector<T> packed(matrix.width * kMatchingBlock);
  for (int64_t row = 0; row < matrix.width; ++row) {
    std::copy_n(input + row * channels + first, used, &packed[row * kMatchingBlock]);
  }
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(Multiply<T>)(matrix, packed.data(), used, channels,
                                                 output + first);
}

template void MultiplyBlock(const SparseMatrix&, const float*, int64_t, int64_t, float*);
template void MultiplyBlock(const SparseMatrix&, const double*, int64_t, int64_t, double*);

}  // namespace shardline
#endif  // HWY_ONCE
