// CUB's sorts and scan. They take long to compile, so one file does it for all.
#pragma once

#include <cstdint>

#include "ops/cuda/stream.h"

namespace shardline::cuda {

// T is float or double, and no value is NaN.
template <typename T>
void Sort(const Stream& stream, T* values, int64_t count);

// By the lowest `bits` of the keys. Each 8 of them cost a pass. Both arrays may move to other
// memory.
void StableSortByKey(const Stream& stream, Array<uint32_t>& keys, Array<int64_t>& values,
                     int bits = 32);

// Replaces each value with the sum of it and those before it.
void Accumulate(const Stream& stream, int64_t* values, int64_t count);

}  // namespace shardline::cuda
