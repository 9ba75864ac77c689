// segment.h on a device, for all rows at once.
#pragma once

#include <cstdint>

#include "ops/cuda/stream.h"
#include "ops/segment/segment.h"

namespace shardline::cuda {

// Segments::Validate, except that a mistake stops the device.
void RequireValid(const Stream& stream, Segments segments, int64_t input_rows);

template <typename T>
void SegmentMean(const Stream& stream, Segments segments, const T* input, T* output);

template <typename T>
void SegmentMax(const Stream& stream, Segments segments, const T* input, T* output,
                Winner<T>* winners);

template <typename T>
void SegmentMeanBackward(const Stream& stream, Segments segments, const T* output_gradient,
                         int64_t input_rows, T* input_gradient);

template <typename T>
void SegmentMaxBackward(const Stream& stream, Segments segments, const T* output_gradient,
                        const Winner<T>* winners, int64_t input_rows, T* input_gradient);

}  // namespace shardline::cuda
