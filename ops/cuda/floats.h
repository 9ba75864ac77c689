// Matrices of any floating-point type, read and written four values at a time. For .cu files only.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ops/kernels/view.h"

namespace shardline::cuda {

// What arithmetic on T is done in.
template <typename T>
using Wide = std::conditional_t<sizeof(T) == sizeof(double), double, float>;

// Values that one instruction moves.
template <typename T, int kCount>
struct alignas(std::min<size_t>(kCount * sizeof(T), 16)) Pack {
  __device__ __forceinline__ T& operator[](int i) { return values[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return values[i]; }

  T values[kCount];
};

template <typename T>
using Four = Pack<T, 4>;

template <typename To, typename From>
__device__ __forceinline__ To Convert(From value) {
  return static_cast<To>(static_cast<Wide<From>>(value));
}

template <typename To, typename From>
__device__ __forceinline__ Four<To> Convert(const Four<From>& values) {
  return {{Convert<To>(values[0]), Convert<To>(values[1]), Convert<To>(values[2]),
           Convert<To>(values[3])}};
}

// `values` must be aligned for it.
template <typename T>
__device__ __forceinline__ Four<Wide<T>> LoadFour(const T* values) {
  const Four<T> narrow = *reinterpret_cast<const Four<T>*>(values);
  return Convert<Wide<T>>(narrow);
}

// A row-major matrix. In Load and Store `column` is a multiple of 4, and may be beyond the last.
template <typename T>
struct Rows {
  Rows() = default;
  Rows(T* data, int64_t columns)
      : data(data),
        columns(static_cast<int>(columns)),
        aligned((reinterpret_cast<uintptr_t>(data) | columns * sizeof(T)) % 16 == 0) {}
  // Without data if `view` has none.
  explicit Rows(const View& view)
      : Rows(view.As<T>(), view.shape.empty() ? 0 : view.shape.back()) {}

  __device__ __forceinline__ T* operator[](int64_t row) const { return data + row * columns; }

  // Zeros beyond the last column.
  __device__ __forceinline__ Four<Wide<T>> Load(int64_t row, int column) const {
    if (aligned && column + 4 <= columns) return LoadFour((*this)[row] + column);
    Four<Wide<T>> values = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < columns) values[i] = Convert<Wide<T>>((*this)[row][column + i]);
    }
    return values;
  }

  __device__ __forceinline__ void Store(int64_t row, int column,
                                        const Four<Wide<T>>& values) const {
    const Four<T> narrow = Convert<T>(values);
    if (aligned && column + 4 <= columns) {
      *reinterpret_cast<Four<T>*>((*this)[row] + column) = narrow;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < columns) (*this)[row][column + i] = narrow[i];
    }
  }

  T* data = nullptr;
  int columns = 0;
  // Whether every row begins at a multiple of 16 bytes.
  bool aligned = false;
};

// As WithFloat, for float32 and the two types of 16 bits.
template <typename Body>
void WithNarrowFloat(Element element, Body body) {
  if (element == Element::kFloat16) return body.template operator()<__half>();
  if (element == Element::kBFloat16) return body.template operator()<__nv_bfloat16>();
  if (element == Element::kFloat32) return body.template operator()<float>();
  throw std::runtime_error("expected a floating-point tensor");
}

}  // namespace shardline::cuda
