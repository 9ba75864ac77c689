// Mean and maximum over gathered rows, fused so that the gathered rows are never stored.
//
// Each call computes the output rows in a Range and touches no others, so threads may share the
// work by ranges, and the result does not depend on how they do. T is float or double.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "absl/status/status.h"

namespace shardline {

// Segment s consists of the input rows sources[offsets[s] .. offsets[s + 1]).
struct Segments {
  // The kernels trust segments that have passed this.
  absl::Status Validate(int64_t input_rows) const;
  constexpr int64_t count() const { return std::ssize(offsets) - 1; }
  constexpr int64_t size(int64_t s) const { return offsets[s + 1] - offsets[s]; }

  std::span<const int64_t> offsets;
  std::span<const int64_t> sources;
  // The width of every row.
  int64_t channels = 0;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// A position within a segment, as wide as T so that both fill the same vector lanes.
template <typename T>
using Winner = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// An empty segment gives zeros.
template <typename T>
void SegmentMean(const Segments& segments, const T* input, Range range, T* output);

// An empty segment gives zeros. The first of equal values wins, and a NaN beats them all.
template <typename T>
void SegmentMax(const Segments& segments, const T* input, Range range, T* output,
                Winner<T>* winners);

// For the backward passes `range` is of input rows. Each call scans all the sources and works on
// those in its range, which is cheaper than transposing them.
template <typename T>
void SegmentMeanBackward(const Segments& segments, const T* output_gradient, Range range,
                         T* input_gradient);

template <typename T>
void SegmentMaxBackward(const Segments& segments, const T* output_gradient,
                        const Winner<T>* winners, Range range, T* input_gradient);

}  // namespace shardline
