// As embedding.h, with the same bits. None waits, and each has as many launches for any number of
// tables. Bad offsets stop the device.
#pragma once

#include "ops/cuda/stream.h"
#include "ops/embedding/embedding.h"

namespace shardline::cuda {

void FindDistinct(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays,
                  const uint64_t* ids, int64_t* distinct);
void Pool(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays, const float* rows,
          float* output);
void SumGradients(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays,
                  const float* output_gradient, float* row_gradients);

}  // namespace shardline::cuda
