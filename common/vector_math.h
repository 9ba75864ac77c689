// Loops over floats that both client and pserver run on every push, vectorised for the CPU at hand.
#pragma once

#include <span>

namespace shardline {

bool AllFinite(std::span<const float> values);

void Multiply(std::span<float> values, float factor);

// sum[i] += values[i] for each of `values`.
void AddTo(float* sum, std::span<const float> values);

}  // namespace shardline
