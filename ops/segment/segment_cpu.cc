#include <algorithm>
#include <limits>

#include "common/status.h"
#include "ops/segment/segment.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/segment/segment_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `body(c, n)` for the `n` channels from `c`, a vector at a time.
template <typename T, typename Body>
HWY_INLINE void ForEachVector(int64_t channels, Body body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()));
  int64_t c = 0;
  for (; c + lanes <= channels; c += lanes) body(c, lanes);
  if (c < channels) body(c, channels - c);
}

// The rows of the next segment, which arrive while the current one is summed.
template <typename T>
struct NextRows {
  NextRows(const Segments& segments, const T* input, int64_t next)
      : input(input), channels(segments.channels) {
    if (next < segments.count())
      sources = segments.sources.subspan(segments.offsets[next], segments.size(next));
  }

  // One more vector. Memory delivers a row sooner from end to end than side by side with others.
  HWY_INLINE void Fetch() {
    if (sources.empty()) return;
    __builtin_prefetch(input + sources.front() * channels + channel, /*rw=*/0, /*locality=*/2);
    channel += hn::Lanes(hn::ScalableTag<T>());
    if (channel < channels) return;
    channel = 0;
    sources = sources.subspan(1);
  }

  const T* input;
  int64_t channels;
  std::span<const int64_t> sources;
  int64_t channel = 0;
};

// The forward kernels keep a vector of channels in a register while they walk a segment. That reads
// its rows side by side, so their cache misses overlap, and writes the output once.
template <typename T>
void Mean(const Segments& segments, const T* input, Range range, T* output) {
  const hn::ScalableTag<T> d;
  const int64_t channels = segments.channels;
  for (int64_t s = range.begin; s < range.end; ++s) {
    const int64_t* sources = segments.sources.data() + segments.offsets[s];
    const int64_t size = segments.size(s);
    NextRows<T> next(segments, input, s + 1);
    ForEachVector<T>(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      auto sum = hn::Zero(d);
      for (int64_t i = 0; i < size; ++i) {
        next.Fetch();
        sum += hn::LoadN(d, input + sources[i] * channels + c, n);
      }
      hn::StoreN(sum / hn::Set(d, std::max<T>(size, 1)), d, output + s * channels + c, n);
    });
  }
}

template <typename T>
void Max(const Segments& segments, const T* input, Range range, T* output, Winner<T>* winners) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  const int64_t channels = segments.channels;
  for (int64_t s = range.begin; s < range.end; ++s) {
    const int64_t* sources = segments.sources.data() + segments.offsets[s];
    const int64_t size = segments.size(s);
    ForEachVector<T>(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      auto best = hn::Set(d, size == 0 ? 0 : -std::numeric_limits<T>::infinity());
      auto winner = hn::Zero(di);
      for (int64_t i = 0; i < size; ++i) {
        const auto value = hn::LoadN(d, input + sources[i] * channels + c, n);
        const auto better = hn::Or(value > best, hn::IsNaN(value));
        best = hn::IfThenElse(better, value, best);
        winner = hn::IfThenElse(hn::RebindMask(di, better), hn::Set(di, i), winner);
      }
      hn::StoreN(best, d, output + s * channels + c, n);
      hn::StoreN(winner, di, winners + s * channels + c, n);
    });
  }
}

// Adds `share(s, i, c, n)`, what the i-th source of segment s receives, to that source's gradient.
template <typename T, typename Share>
HWY_INLINE void Scatter(const Segments& segments, Range range, T* input_gradient, Share share) {
  const hn::ScalableTag<T> d;
  const int64_t channels = segments.channels;
  std::fill(input_gradient + range.begin * channels, input_gradient + range.end * channels, 0);
  for (int64_t s = 0; s < segments.count(); ++s) {
    for (int64_t edge = segments.offsets[s]; edge < segments.offsets[s + 1]; ++edge) {
      const int64_t source = segments.sources[edge];
      if (source < range.begin || source >= range.end) continue;
      T* row = input_gradient + source * channels;
      ForEachVector<T>(channels, [&](int64_t c, int64_t n) HWY_ATTR {
        const auto sum = hn::LoadN(d, row + c, n) + share(s, edge - segments.offsets[s], c, n);
        hn::StoreN(sum, d, row + c, n);
      });
    }
  }
}

template <typename T>
void MeanBackward(const Segments& segments, const T* output_gradient, Range range,
                  T* input_gradient) {
  const hn::ScalableTag<T> d;
  Scatter(segments, range, input_gradient, [&](int64_t s, int64_t, int64_t c, int64_t n) HWY_ATTR {
    const T weight = T{1} / segments.size(s);
    return hn::LoadN(d, output_gradient + s * segments.channels + c, n) * hn::Set(d, weight);
  });
}

template <typename T>
void MaxBackward(const Segments& segments, const T* output_gradient, const Winner<T>* winners,
                 Range range, T* input_gradient) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  Scatter(
      segments, range, input_gradient, [&](int64_t s, int64_t i, int64_t c, int64_t n) HWY_ATTR {
        const int64_t at = s * segments.channels + c;
        const auto won = hn::LoadN(di, winners + at, n) == hn::Set(di, i);
        return hn::IfThenElseZero(hn::RebindMask(d, won), hn::LoadN(d, output_gradient + at, n));
      });
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

absl::Status Segments::Validate(int64_t input_rows) const {
  if (offsets.empty() || offsets.front() != 0 || offsets.back() != std::ssize(sources) ||
      !std::ranges::is_sorted(offsets)) {
    return BadInput("offsets must ascend from 0 to the number of sources, ", sources.size());
  }
  for (int64_t source : sources) {
    if (source >= 0 && source < input_rows) continue;
    return BadInput("source ", source, " is not one of the input's ", input_rows, " rows");
  }
  return absl::OkStatus();
}

template <typename T>
void SegmentMean(const Segments& segments, const T* input, Range range, T* output) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(Mean<T>)(segments, input, range, output);
}

template <typename T>
void SegmentMax(const Segments& segments, const T* input, Range range, T* output,
                Winner<T>* winners) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(Max<T>)(segments, input, range, output, winners);
}

template <typename T>
void SegmentMeanBackward(const Segments& segments, const T* output_gradient, Range range,
                         T* input_gradient) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MeanBackward<T>)(segments, output_gradient, range,
                                                     input_gradient);
}

template <typename T>
void SegmentMaxBackward(const Segments& segments, const T* output_gradient,
                        const Winner<T>* winners, Range range, T* input_gradient) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MaxBackward<T>)(segments, output_gradient, winners, range,
                                                    input_gradient);
}

template void SegmentMean(const Segments&, const float*, Range, float*);
template void SegmentMean(const Segments&, const double*, Range, double*);
template void SegmentMax(const Segments&, const float*, Range, float*, int32_t*);
template void SegmentMax(const Segments&, const double*, Range, double*, int64_t*);
template void SegmentMeanBackward(const Segments&, const float*, Range, float*);
template void SegmentMeanBackward(const Segments&, const double*, Range, double*);
template void SegmentMaxBackward(const Segments&, const float*, const int32_t*, Range, float*);
template void SegmentMaxBackward(const Segments&, const double*, const int64_t*, Range, double*);

}  // namespace shardline
#endif
