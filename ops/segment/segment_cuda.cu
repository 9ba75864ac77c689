// A thread has one channel of one row, so a warp reads rows whole.

#include <cmath>
#include <limits>

#include "ops/cuda/algorithms.h"
#include "ops/cuda/groups.h"
#include "ops/segment/segment_cuda.h"

namespace shardline::cuda {
namespace {

// Sums `share(s, i, c)`, what the i-th source of segment s receives, for each input row.
template <typename T, typename Share>
void Collect(const Stream& stream, Segments segments, int64_t input_rows, T* input_gradient,
             Share share) {
  const Groups edges = GroupBy(stream, segments.sources, input_rows);
  const Array<int64_t> owners =
      Tabulate<int64_t>(stream, std::ssize(segments.sources), [=] __device__(int64_t edge) {
        return Bisect(segments.count(), [&](int64_t s) { return segments.offsets[s + 1] > edge; });
      });
  const Groups::View edges_of = edges.view();
  const int64_t* const owner = owners.data();
  Generate(stream, input_gradient, input_rows, segments.channels,
           [=] __device__(int64_t row, int64_t c) {
             T sum = 0;
             for (int64_t i = 0; i < edges_of.size(row); ++i) {
               const int64_t edge = edges_of.member(row, i);
               sum += share(owner[edge], edge - segments.offsets[owner[edge]], c);
             }
             return sum;
           });
}

}  // namespace

void RequireValid(const Stream& stream, Segments segments, int64_t input_rows) {
  const int64_t edges = std::ssize(segments.sources);
  const int64_t count = segments.count();
  ForEach(stream, std::max(count, edges), [=] __device__(int64_t i) {
    const std::span<const int64_t> offsets = segments.offsets;
    Require(
        offsets[0] == 0 && offsets[count] == edges && (i >= count || offsets[i] <= offsets[i + 1]),
        "segments: offsets must ascend from 0 to the number of sources");
    Require(i >= edges || (segments.sources[i] >= 0 && segments.sources[i] < input_rows),
            "segments: a source is not one of the input's rows");
  });
}

template <typename T>
void SegmentMean(const Stream& stream, Segments segments, const T* input, T* output) {
  const int64_t channels = segments.channels;
  Generate(stream, output, segments.count(), channels, [=] __device__(int64_t s, int64_t c) {
    T sum = 0;
    for (int64_t edge = segments.offsets[s]; edge < segments.offsets[s + 1]; ++edge) {
      sum += input[segments.sources[edge] * channels + c];
    }
    return sum / std::max<T>(segments.size(s), 1);
  });
}

template <typename T>
void SegmentMax(const Stream& stream, Segments segments, const T* input, T* output,
                Winner<T>* winners) {
  const int64_t channels = segments.channels;
  Generate(stream, output, segments.count(), channels, [=] __device__(int64_t s, int64_t c) {
    T best = segments.size(s) == 0 ? 0 : -std::numeric_limits<T>::infinity();
    Winner<T> winner = 0;
    for (int64_t i = 0; i < segments.size(s); ++i) {
      const T value = input[segments.sources[segments.offsets[s] + i] * channels + c];
      if (value > best || std::isnan(value)) {
        best = value;
        winner = i;
      }
    }
    winners[s * channels + c] = winner;
    return best;
  });
}

template <typename T>
void SegmentMeanBackward(const Stream& stream, Segments segments, const T* output_gradient,
                         int64_t input_rows, T* input_gradient) {
  Collect(stream, segments, input_rows, input_gradient,
          [=] __device__(int64_t s, int64_t, int64_t c) {
            return output_gradient[s * segments.channels + c] * (T{1} / segments.size(s));
          });
}

template <typename T>
void SegmentMaxBackward(const Stream& stream, Segments segments, const T* output_gradient,
                        const Winner<T>* winners, int64_t input_rows, T* input_gradient) {
  Collect(stream, segments, input_rows, input_gradient,
          [=] __device__(int64_t s, int64_t i, int64_t c) {
            const int64_t at = s * segments.channels + c;
            return winners[at] == i ? output_gradient[at] : 0;
          });
}

template void SegmentMean(const Stream&, Segments, const float*, float*);
template void SegmentMean(const Stream&, Segments, const double*, double*);
template void SegmentMax(const Stream&, Segments, const float*, float*, int32_t*);
template void SegmentMax(const Stream&, Segments, const double*, double*, int64_t*);
template void SegmentMeanBackward(const Stream&, Segments, const float*, int64_t, float*);
template void SegmentMeanBackward(const Stream&, Segments, const double*, int64_t, double*);
template void SegmentMaxBackward(const Stream&, Segments, const float*, const int32_t*, int64_t,
                                 float*);
template void SegmentMaxBackward(const Stream&, Segments, const double*, const int64_t*, int64_t,
                                 double*);

}  // namespace shardline::cuda
