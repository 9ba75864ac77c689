// batch_norm.h on a device. Each call is one launch.
#pragma once

#include "ops/batch_norm/batch_norm.h"
#include "ops/cuda/stream.h"

namespace shardline::cuda {

void SumMoments(const Stream& stream, const View& input, const View& sums);
void Normalize(const Stream& stream, const Norm& norm, const NormForward& pass);
void SumNormGradients(const Stream& stream, const Norm& norm, const View& output_gradient,
                      const View& sums);
void NormalizeBackward(const Stream& stream, const Norm& norm, const NormBackward& pass);

}  // namespace shardline::cuda
