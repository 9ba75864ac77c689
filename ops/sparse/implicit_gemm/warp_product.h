// One warp's sums of products: 32 rows by kColumns, in its registers. For .cu files only.
#pragma once

#include <type_traits>

#include "ops/cuda/floats.h"
#include "ops/cuda/launch.h"
#include "ops/sparse/implicit_gemm/fragments.h"

namespace shardline::cuda {

// How factors are stored, and whether the tensor cores multiply them.
template <typename T, bool kAllowed>
struct Precision {
  using Value = T;
  static constexpr bool kTensorCores = kAllowed && (!kOnlyFloat16 || std::is_same_v<T, __half>);
};

// Calls `body.operator()<P>()` with a Precision.
template <typename Body>
void WithPrecision(Element element, bool tf32, Body body) {
  if (element == Element::kFloat32 && !tf32)
    return body.template operator()<Precision<float, false>>();
  WithNarrowFloat(element, [&]<typename T>() { body.template operator()<Precision<T, true>>(); });
}

// The values that one copy moves, and the terms of each sum that one step adds.
template <typename T>
inline constexpr int kChunk = 16 / sizeof(T);
template <typename T>
inline constexpr int kDepth = 4 * kChunk<T>;

// Through which a warp's sums get from the tensor cores' layout to rows.
struct alignas(32) WarpScratch {
  float sums[16][20];
};

// In both classes below, all lanes of the warp must call each method alike.
//
// Add takes two matrices in shared memory, each with the distance between its rows. `left` is
// [32, kDepth], or the transpose of that if kTransposed. `right` is [kDepth, kColumns].
//
// Drain calls `visit(row, column, four_sums)` on some lane for each four sums in a row.

template <typename T, int kColumns>
class TensorCoreProduct {
 public:
  __device__ __forceinline__ TensorCoreProduct() {
    ForEachPatch([&](int i, int j) { wmma::fill_fragment(sums_[i][j], 0.0f); });
  }

  template <bool kTransposed>
  __device__ __forceinline__ void Add(const T* left, int left_stride, const T* right,
                                      int right_stride) {
    using LeftLayout = std::conditional_t<kTransposed, wmma::col_major, wmma::row_major>;
#pragma unroll
    for (int term = 0; term < kDepth<T>; term += kTerms<T>) {
      Factors<T, wmma::matrix_a, LeftLayout> a[kPatchRows];
#pragma unroll
      for (int i = 0; i < kPatchRows; ++i) {
        const int at =
            kTransposed ? term * left_stride + i * kSide : i * kSide * left_stride + term;
        a[i] = LoadFactors<wmma::matrix_a, LeftLayout>(left + at, left_stride);
      }
#pragma unroll
      for (int j = 0; j < kPatchColumns; ++j) {
        const auto b = LoadFactors<wmma::matrix_b, wmma::row_major>(
            right + (term * right_stride + j * kSide), right_stride);
#pragma unroll
        for (int i = 0; i < kPatchRows; ++i) wmma::mma_sync(sums_[i][j], a[i], b, sums_[i][j]);
      }
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void Drain(WarpScratch& scratch, Visit visit) const {
    const int row = static_cast<int>(threadIdx.x % kWarpSize / 4);
    const int column = static_cast<int>(threadIdx.x % 4 * 4);
    ForEachPatch([&](int i, int j) {
      wmma::store_matrix_sync(&scratch.sums[0][0], sums_[i][j], std::size(scratch.sums[0]),
                              wmma::mem_row_major);
      __syncwarp();
#pragma unroll
      for (int r = 0; r < kSide; r += 8)
        visit(i * kSide + row + r, j * kSide + column, LoadFour(&scratch.sums[row + r][column]));
      __syncwarp();
    });
  }

 private:
  static constexpr int kSide = kFragmentSide;
  static constexpr int kPatchRows = kWarpSize / kSide;
  static constexpr int kPatchColumns = kColumns / kSide;

  template <typename Body>
  __device__ __forceinline__ static void ForEachPatch(Body body) {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
#pragma unroll
      for (int j = 0; j < kPatchColumns; ++j) body(i, j);
    }
  }

  FragmentSums<T> sums_[kPatchRows][kPatchColumns];
};

// On the ordinary cores. A lane has squares of 4 by 4, so that each load brings four factors.
template <typename T, int kColumns>
class PlainProduct {
 public:
  template <bool kTransposed>
  __device__ __forceinline__ void Add(const T* left, int left_stride, const T* right,
                                      int right_stride) {
#pragma unroll 1
    for (int first = 0; first < kDepth<T>; first += 4) {
      Four<float> a[kSquareRows][4];
#pragma unroll
      for (int i = 0; i < kSquareRows; ++i) {
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          a[i][n] = LoadFour(left + (kTransposed ? (first + n) * left_stride + Row(i)
                                                 : (Row(i) + n) * left_stride + first));
        }
      }
#pragma unroll
      for (int term = 0; term < 4; ++term) {
#pragma unroll
        for (int j = 0; j < kSquareColumns; ++j) {
          const Four<float> b = LoadFour(right + (first + term) * right_stride + Column(j));
          ForEachRow([&](int i, int r) {
            const float factor = kTransposed ? a[i][term][r] : a[i][r][term];
#pragma unroll
            for (int c = 0; c < 4; ++c) sums_[i][r][j][c] += factor * b[c];
          });
        }
      }
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void Drain(WarpScratch&, Visit visit) const {
    ForEachRow([&](int i, int r) {
#pragma unroll
      for (int j = 0; j < kSquareColumns; ++j) visit(Row(i) + r, Column(j), sums_[i][r][j]);
    });
  }

 private:
  static constexpr int kSquareRows = 2;
  static constexpr int kSquareColumns = kColumns / 32;

  __device__ __forceinline__ static int Row(int i) {
    return static_cast<int>(i * 16 + threadIdx.x % kWarpSize / 8 * 4);
  }
  __device__ __forceinline__ static int Column(int j) {
    return static_cast<int>(j * 32 + threadIdx.x % 8 * 4);
  }

  template <typename Body>
  __device__ __forceinline__ static void ForEachRow(Body body) {
#pragma unroll
    for (int i = 0; i < kSquareRows; ++i) {
#pragma unroll
      for (int r = 0; r < 4; ++r) body(i, r);
    }
  }

  Four<float> sums_[kSquareRows][4][kSquareColumns] = {};
};

template <typename P, int kColumns>
using WarpProduct =
    std::conditional_t<P::kTensorCores, TensorCoreProduct<typename P::Value, kColumns>,
                       PlainProduct<typename P::Value, kColumns>>;

// The numbers of columns for which there are kernels.
inline constexpr int kWidths[] = {128, 96, 64, 32};

// Calls `body.operator()<kWidth>()`.
template <typename Body>
void WithWidth(int width, Body body) {
  if (width == 32) return body.template operator()<32>();
  if (width == 64) return body.template operator()<64>();
  if (width == 96) return body.template operator()<96>();
  body.template operator()<128>();
}

}  // namespace shardline::cuda
