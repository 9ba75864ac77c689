// CellIndex for a device: numbers cells in the order that they first appear.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/cell_index.h"
#include "ops/cuda/stream.h"

namespace shardline::cuda {

template <size_t kAxes>
using Cell = std::array<int32_t, kAxes>;

// std::array's own comparison calls memcmp, which a device lacks.
template <size_t kAxes>
constexpr bool Same(const Cell<kAxes>& a, const Cell<kAxes>& b) {
  for (size_t axis = 0; axis < kAxes; ++axis) {
    if (a[axis] != b[axis]) return false;
  }
  return true;
}

// Distinct cells, and a hash table of their rows.
template <size_t kAxes>
struct CellTable {
  // For kernels.
  struct View {
    constexpr int32_t Find(const Cell<kAxes>& cell) const {
      for (uint32_t at = CellIndex<kAxes>::Hash(cell) & mask;; at = (at + 1) & mask) {
        if (slots[at] == kNoRow || Same(cells[slots[at]], cell)) return slots[at];
      }
    }

    const Cell<kAxes>* cells;
    const int32_t* slots;
    uint32_t mask;
  };

  View view() const {
    return {cells.data(), slots.data(), static_cast<uint32_t>(slots.size() - 1)};
  }

  Array<Cell<kAxes>> cells;
  Array<int32_t> slots;
};

template <size_t kAxes>
struct Numbering {
  CellTable<kAxes> table;
  // kNoRow for an item that is not present.
  Array<int32_t> row_of_item;
  Array<int32_t> first_item;
  // The value of the `mark` that was given, or else -1.
  int64_t marked = -1;
};

// Takes at most kMaxRows items. If `present` is not null, it says which count. It waits once,
// and reads a `mark` of MarkFirst's in the same wait.
template <size_t kAxes>
Numbering<kAxes> Number(const Stream& stream, std::span<const Cell<kAxes>> items,
                        const bool* present = nullptr, const int64_t* mark = nullptr);

}  // namespace shardline::cuda
