// The innermost loop of sparse convolution: a small matrix product that stays in registers.

// Highway's guard, which lets the file in once for each instruction set.
#if defined(SHARDLINE_BLOCK_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDLINE_BLOCK_PRODUCT_INL_H_
#undef SHARDLINE_BLOCK_PRODUCT_INL_H_
#else
#define SHARDLINE_BLOCK_PRODUCT_INL_H_
#endif

#include <array>
#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The sums of a block fill 12 of 16 vector registers, or 24 of AVX-512's 32.
inline constexpr int kBlockRows = 6;
inline constexpr int kBlockVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;

template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
// The most columns in a block.
template <typename T>
inline constexpr int64_t kPanelWidth = kBlockVectors * kLanes<T>;

// The left factor of a product, in rows that may lie anywhere. That is what makes gathering free.
template <typename T>
struct GatheredRows {
  T operator()(int row, int64_t j) const { return rows[row][j]; }
  void Fetch(int64_t /*j*/) const {}

  std::array<const T*, kBlockRows> rows;
};

// The transpose of such rows, from their value `first` on.
template <typename T>
struct GatheredColumns {
  T operator()(int row, int64_t j) const { return columns[j][first + row]; }
  // Into the L2 cache, a line at a time, which unlike a burst does not hold up the arithmetic.
  void Fetch(int64_t j) const { __builtin_prefetch(later[j] + later_at, /*rw=*/0, /*locality=*/2); }

  const T* const* columns;
  int64_t first;
  // As many rows that a later block needs, and which of their values to fetch.
  const T* const* later;
  int64_t later_at;
};

// sums[r][c] += Σ left(r, j) * panel[j][c], over j below `depth`.
template <typename T, typename Left>
struct BlockProduct {
  Left left;
  std::array<T*, kBlockRows> sums;
  // Aligned rows of PanelStride(columns) values.
  const T* panel;
  int64_t depth;
  int64_t columns;
};

template <typename T>
constexpr int64_t PanelStride(int64_t columns) {
  return (columns + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
}

template <int kRows, int kVectors, typename T, typename Left>
HWY_INLINE void MultiplyInRegisters(const BlockProduct<T, Left>& block) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  const Left left = block.left;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const T* const end = block.panel + block.depth * kWidth;
  int64_t j = 0;
#pragma GCC unroll 4
  for (const T* panel = block.panel; panel != end; panel += kWidth, ++j) {
    left.Fetch(j);
    hn::Vec<decltype(d)> right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(d, panel + v * kLanes<T>);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const auto value = hn::Set(d, left(r, j));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(value, right[v], sums[r][v]);
    }
  }
  const int64_t last_lanes = block.columns - (kWidth - kLanes<T>);
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    T* const row = block.sums[r];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      T* const to = row + v * kLanes<T>;
      // Masked stores are slow on some CPUs, even with every lane on.
      if (v + 1 < kVectors || HWY_LIKELY(last_lanes == kLanes<T>)) {
        hn::StoreU(hn::LoadU(d, to) + sums[r][v], d, to);
      } else {
        hn::StoreN(hn::LoadN(d, to, last_lanes) + sums[r][v], d, to, last_lanes);
      }
    }
  }
}

template <int kVectors, int kRows = kBlockRows, typename T, typename Left>
HWY_INLINE void MultiplyRows(int rows, const BlockProduct<T, Left>& block) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return MultiplyRows<kVectors, kRows - 1>(rows, block);
  }
  MultiplyInRegisters<kRows, kVectors>(block);
}

// Takes the first `rows` of the block, with the kernel that has just enough registers for them.
template <int kVectors = kBlockVectors, typename T, typename Left>
HWY_INLINE void Multiply(int rows, const BlockProduct<T, Left>& block) {
  if constexpr (kVectors > 1) {
    if (block.columns <= (kVectors - 1) * kLanes<T>) return Multiply<kVectors - 1>(rows, block);
  }
  MultiplyRows<kVectors>(rows, block);
}

// How many of `left` rows the next block takes. Two blocks of four keep the CPU's multipliers busy,
// where one of six and one of two would not.
constexpr int NextBlockRows(int64_t left) {
  if (left <= kBlockRows) return static_cast<int>(left);
  return left < kBlockRows + 4 ? static_cast<int>(left + 1) / 2 : kBlockRows;
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
