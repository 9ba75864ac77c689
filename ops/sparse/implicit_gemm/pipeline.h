// Brings rows into shared memory some steps before they are multiplied. For .cu files only.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "ops/cell_index.h"
#include "ops/sparse/implicit_gemm/warp_product.h"
#include "ops/sparse/routes_cuda.h"

namespace shardline::cuda {

// A gathered row takes about as long to arrive as two steps do. With a fourth stage the widest
// kernels would not fit in sm_75's shared memory.
inline constexpr int kStages = 3;

// A step's [kDepth, kColumns] in shared memory. The padding spreads a warp's reads over the banks.
template <typename T, int kColumns>
struct alignas(32) Panel {
  static constexpr int kStride = kColumns + 8;
  static constexpr int kChunksPerRow = kColumns / kChunk<T>;

  T values[kDepth<T>][kStride];
};

// Starts to copy the chunk at `column` of four rows of `matrix` to `to`, `stride` apart. A row that
// is kNoRow gives zeros, as do columns beyond the last.
template <typename T>
__device__ __forceinline__ void Gather(const Rows<T>& matrix, const Four<int32_t>& rows, int column,
                                       T* to, int stride) {
  using Chunk = Pack<T, kChunk<T>>;
#pragma unroll
  for (int i = 0; i < 4; ++i, to += stride) {
    const bool exists = rows[i] != kNoRow && column < matrix.columns;
    if (exists && matrix.aligned) {
      __pipeline_memcpy_async(to, matrix[rows[i]] + column, sizeof(Chunk));
      continue;
    }
    *reinterpret_cast<Chunk*>(to) = Chunk{};
    if (!exists) continue;
    const int count = std::min(int{kChunk<T>}, matrix.columns - column);
#pragma unroll 1
    for (int c = 0; c < count; ++c) to[c] = matrix[rows[i]][column + c];
  }
}

// For each of `steps` steps in turn, calls `fetch(stage)`, and `multiply(stage)` once all the
// block's copies to that stage have arrived. Returns the calling warp's scratch memory.
template <typename Stage, typename Fetch, typename Multiply>
__device__ __forceinline__ WarpScratch& RunPipeline(int steps, Fetch fetch, Multiply multiply) {
  Stage* const stages = SharedMemory<Stage>();
  constexpr int kAhead = kStages - 1;
#pragma unroll 1
  for (int step = -kAhead; step < steps; ++step) {
    __pipeline_wait_prior(kAhead - 1);
    // This barrier also frees the stage of the step before.
    __syncthreads();
    if (step + kAhead < steps) fetch(stages[(step + kAhead) % kStages]);
    __pipeline_commit();
    if (step >= 0) multiply(stages[step % kStages]);
  }
  __syncthreads();
  return SharedMemory<WarpScratch>()[threadIdx.x / kWarpSize];
}

// Where element (offset, input channel, output channel) of a weight lies.
struct WeightLayout {
  WeightLayout(const TableRoutes& routes, int64_t inputs, int64_t outputs, bool outputs_first)
      : by_offset(outputs_first ? inputs : inputs * outputs),
        by_input(outputs_first ? 1 : outputs),
        by_output(outputs_first ? routes.volume * inputs : 1) {
    if (!routes.reversed) return;
    first = (routes.volume - 1) * by_offset;
    by_offset = -by_offset;
  }

  // `k` is the offset's place in the table of the routes.
  constexpr int64_t operator()(int64_t k, int64_t input, int64_t output) const {
    return first + k * by_offset + input * by_input + output * by_output;
  }

  int64_t first = 0;
  int64_t by_offset;
  int64_t by_input;
  int64_t by_output;
};

}  // namespace shardline::cuda
