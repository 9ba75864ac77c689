// Loops over floats that both client and pserver run on every push, vectorised for the CPU at hand.
#pragma once

#include <span>

namespace shardline {

bool AllFinite(std::span<const float> values);

// Copies `values` to `out`, and returns whether all are finite.
bool CopyAndCheckFinite(std::span<const float> values, float* out);

// sum[i] += values[i] for each of `values`.
void AddTo(float* sum, std::span<const float> values);

}  // namespace shardline
