// Loads the tensor cores' factors from shared memory. For .cu files only.
#pragma once

#include <mma.h>

#include <cstring>
#include <type_traits>

#include "ops/cuda/floats.h"

namespace shardline::cuda {

namespace wmma = nvcuda::wmma;

// The tensor cores of sm_75 take only float16, and CUDA does not name TF32 there.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool kOnlyFloat16 = true;
struct Tf32;
__device__ float ToTf32(float value);
#else
inline constexpr bool kOnlyFloat16 = false;
using Tf32 = wmma::precision::tf32;
__device__ __forceinline__ float ToTf32(float value) { return wmma::__float_to_tf32(value); }
#endif

// A product of fragments is [16, kTerms] by [kTerms, 16].
inline constexpr int kFragmentSide = 16;
template <typename T>
inline constexpr int kTerms = 32 / sizeof(T);

template <typename T, typename Use, typename Layout>
using Factors = wmma::fragment<Use, kFragmentSide, kFragmentSide, kTerms<T>,
                               std::conditional_t<std::is_same_v<T, float>, Tf32, T>, Layout>;
template <typename T>
using FragmentSums =
    wmma::fragment<wmma::accumulator, kFragmentSide, kFragmentSide, kTerms<T>, float>;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// The instruction of wmma::load_matrix_sync, told that the matrix is in shared memory. nvcc 12.9
// finds that out for float16 alone. For the other types it would use four generic loads for one
// ldmatrix.
template <typename T, typename Use, typename Layout>
__device__ __forceinline__ void LoadFromShared(Factors<T, Use, Layout>& factors, const T* matrix,
                                               int stride) {
  if constexpr (std::is_same_v<T, __half>) {
    wmma::load_matrix_sync(factors, matrix, stride);
  } else {
    uint32_t r[4];
    static_assert(sizeof(r) == sizeof(factors.x));
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(matrix));
#define SHARDLINE_LOAD(use, layout, shape, type)                                  \
  asm volatile("wmma.load." use ".sync.aligned." layout "." shape ".shared." type \
               " {%0, %1, %2, %3}, [%4], %5;"                                     \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                   \
               : "r"(address), "r"(stride)                                        \
               : "memory")
    constexpr bool kTf32 = std::is_same_v<T, float>;
    constexpr bool kByRow = std::is_same_v<Layout, wmma::row_major>;
    if constexpr (std::is_same_v<Use, wmma::matrix_b>) {
      static_assert(kByRow);
      if constexpr (kTf32) SHARDLINE_LOAD("b", "row", "m16n16k8", "tf32");
      if constexpr (!kTf32) SHARDLINE_LOAD("b", "row", "m16n16k16", "bf16");
    } else {
      if constexpr (kTf32 && kByRow) SHARDLINE_LOAD("a", "row", "m16n16k8", "tf32");
      if constexpr (kTf32 && !kByRow) SHARDLINE_LOAD("a", "col", "m16n16k8", "tf32");
      if constexpr (!kTf32 && kByRow) SHARDLINE_LOAD("a", "row", "m16n16k16", "bf16");
      if constexpr (!kTf32 && !kByRow) SHARDLINE_LOAD("a", "col", "m16n16k16", "bf16");
    }
#undef SHARDLINE_LOAD
    std::memcpy(factors.x, r, sizeof(r));
  }
}
#else
template <typename T, typename Use, typename Layout>
__device__ __forceinline__ void LoadFromShared(Factors<T, Use, Layout>& factors, const T* matrix,
                                               int stride) {
  wmma::load_matrix_sync(factors, matrix, stride);
}
#endif

template <typename Use, typename Layout, typename T>
__device__ __forceinline__ Factors<T, Use, Layout> LoadFactors(const T* matrix, int stride) {
  Factors<T, Use, Layout> factors;
  LoadFromShared<T, Use, Layout>(factors, matrix, stride);
  // The tensor cores would cut the last bits off, which would shrink every sum a little.
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll
    for (int i = 0; i < factors.num_elements; ++i) factors.x[i] = ToTf32(factors.x[i]);
  }
  return factors;
}

}  // namespace shardline::cuda
