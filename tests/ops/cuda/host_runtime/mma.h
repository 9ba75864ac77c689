// A warp's matrix product. CUDA does not say which lane holds which element of a fragment. Here a
// lane has 2 rows by 4 columns of the sums, and all the factors that those need.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>
#include <type_traits>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

namespace precision {
struct tf32;
}  // namespace precision

template <typename Use, int kM, int kN, int kK, typename T, typename Layout = void>
struct fragment {
  static_assert(kM == 16 && kN == 16);
  static constexpr int num_elements = std::is_same_v<Use, matrix_a>   ? 2 * kK
                                      : std::is_same_v<Use, matrix_b> ? kK * 4
                                                                      : 2 * 4;
  float x[num_elements];
};

namespace lane {

inline unsigned FirstRow() { return threadIdx.x % 32 / 4 * 2; }
inline unsigned FirstColumn() { return threadIdx.x % 4 * 4; }

template <typename T>
void CheckAccess(const T* matrix, unsigned stride) {
  const auto address = reinterpret_cast<uintptr_t>(matrix);
  if (address % 32 != 0 || stride * sizeof(T) % 16 != 0)
    shardline::host_runtime::Fail("a warp's matrix is not aligned");
  shardline::host_runtime::NoteJointCall(address + stride);
}

// The tensor cores ignore the last 13 bits of a TF32 factor.
inline float Truncate(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU);
}

}  // namespace lane

inline float __float_to_tf32(float value) {
  if (value != value) return value;
  return lane::Truncate(std::bit_cast<float>(std::bit_cast<uint32_t>(value) + 0x1000));
}

template <int kK>
void fill_fragment(fragment<accumulator, 16, 16, kK, float>& sums, float value) {
  for (float& each : sums.x) each = value;
}

template <typename Use, int kK, typename Factor, typename Layout, typename T>
void load_matrix_sync(fragment<Use, 16, 16, kK, Factor, Layout>& part, const T* matrix,
                      unsigned stride) {
  static_assert(std::is_same_v<Factor, precision::tf32> ? kK == 8 && std::is_same_v<T, float>
                                                        : kK == 16 && std::is_same_v<T, Factor>);
  lane::CheckAccess(matrix, stride);
  constexpr bool kLeft = std::is_same_v<Use, matrix_a>;
  const unsigned first = kLeft ? lane::FirstRow() : lane::FirstColumn();
  for (int i = 0; i < part.num_elements; ++i) {
    const unsigned row = kLeft ? first + i / kK : i / 4;
    const unsigned column = kLeft ? i % kK : first + i % 4;
    part.x[i] = static_cast<float>(
        matrix[std::is_same_v<Layout, row_major> ? row * stride + column : column * stride + row]);
  }
}

template <int kK, typename Factor, typename LayoutA, typename LayoutB>
void mma_sync(fragment<accumulator, 16, 16, kK, float>& result,
              const fragment<matrix_a, 16, 16, kK, Factor, LayoutA>& a,
              const fragment<matrix_b, 16, 16, kK, Factor, LayoutB>& b,
              const fragment<accumulator, 16, 16, kK, float>& sums) {
  shardline::host_runtime::NoteJointCall(1);
  const auto factor = [](float value) { return kK == 8 ? lane::Truncate(value) : value; };
  for (int i = 0; i < 8; ++i) {
    float sum = sums.x[i];
    for (int k = 0; k < kK; ++k) sum += factor(a.x[i / 4 * kK + k]) * factor(b.x[k * 4 + i % 4]);
    result.x[i] = sum;
  }
}

template <int kK>
void store_matrix_sync(float* matrix, const fragment<accumulator, 16, 16, kK, float>& sums,
                       unsigned stride, layout_t) {
  lane::CheckAccess(matrix, stride);
  for (int i = 0; i < 8; ++i)
    matrix[(lane::FirstRow() + i / 4) * stride + lane::FirstColumn() + i % 4] = sums.x[i];
}

}  // namespace nvcuda::wmma
