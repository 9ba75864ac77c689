#include <cmath>
#include <cstring>

#include "ops/cuda/launch.h"
#include "ops/optimizer/optimizer_cuda.h"

namespace shardline::cuda {
namespace {

using Floats = float;
using Words = uint32_t;

template <typename T>
__device__ T All(T value) {
  return value;
}
__device__ float Sqrt(float value) { return sqrtf(value); }
__device__ float Max(float a, float b) { return a < b ? b : a; }
__device__ float Min(float a, float b) { return a < b ? a : b; }
__device__ Words ShiftDown(Words words) { return words >> 15; }

#define SHARDLINE_LANEWISE __device__ inline
#include "ops/optimizer/arithmetic-inl.h"

__global__ void UpdateKernel(int64_t count, const UpdateTask* tasks) {
  for (int64_t t = blockIdx.x; t < count; t += gridDim.x) {
    const auto [weights, state, gradient, size, width, c] = tasks[t];
    const int slots = SlotsOf(c.rule);
    for (int i = static_cast<int>(threadIdx.x); i < size; i += static_cast<int>(blockDim.x)) {
      const int at = i + i / width * width * (slots - 1);
      float weight = weights[i];
      float first = slots > 0 ? state[at] : 0;
      float second = slots > 1 ? state[at + width] : 0;
      Advance(c.rule, c, gradient[i], weight, first, second);
      weights[i] = weight;
      if (slots > 0) state[at] = first;
      if (slots > 1) state[at + width] = second;
    }
  }
}

__global__ void CopyKernel(int64_t count, const CopyTask* tasks, Summary* summaries) {
  __shared__ Summary parts[kMostThreads];
  for (int64_t t = blockIdx.x; t < count; t += gridDim.x) {
    const CopyTask task = tasks[t];
    Summary own{};
    for (Words i = threadIdx.x; i < task.size; i += blockDim.x) {
      const float value = (task.from != nullptr ? task.from[i] : 0) * task.factor;
      if (task.to != nullptr) task.to[i] = value;
      Words bits = 0;
      memcpy(&bits, &value, sizeof(bits));
      own.Add({bits & 0x7fffffffU, ChecksumTerm(bits, i * kSaltStep), value * value});
    }
    parts[threadIdx.x] = own;
    for (unsigned live = blockDim.x; live > 1;) {
      __syncthreads();
      const unsigned upper = live / 2;
      live -= upper;
      if (threadIdx.x < upper) parts[threadIdx.x].Add(parts[threadIdx.x + live]);
    }
    if (threadIdx.x == 0) summaries[t] = parts[0];
    __syncthreads();
  }
}

}  // namespace

void Update(const Stream& stream, std::span<const UpdateTask> tasks) {
  const auto [blocks, threads] = FillingDevice<UpdateKernel>();
  Launch(stream, UpdateKernel, {std::min(blocks, std::ssize(tasks)), threads}, std::ssize(tasks),
         tasks.data());
}

void Copy(const Stream& stream, std::span<const CopyTask> tasks, Summary* summaries) {
  const auto [blocks, threads] = FillingDevice<CopyKernel>();
  Launch(stream, CopyKernel, {std::min(blocks, std::ssize(tasks)), threads}, std::ssize(tasks),
         tasks.data(), summaries);
}

}  // namespace shardline::cuda
